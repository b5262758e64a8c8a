"""The convolutions that the ESP32-S3's vector unit can compute exactly."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx2mcu.backend.conv.band import band_micros
from onnx2mcu.backend.conv.grid import VECTOR, Grid, grids
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.isa.esp32s3.band_row import OVERREAD, band_row
from onnx2mcu.backend.isa.esp32s3.dots import HELD, SUM_BYTES, Dense, Heads, HeldWeights, vectors_of
from onnx2mcu.backend.isa.esp32s3.lane_numbers import (
    BIAS_BITS,
    SCALING_BITS,
    SPLIT_GAIN,
    SPLIT_REACH,
    lane_numbers,
)
from onnx2mcu.backend.isa.esp32s3.lane_routine import LaneRoutine, fits_half
from onnx2mcu.backend.isa.esp32s3.pie import HEADERS, S3Pie
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.types import INT8, INT16, UINT8

_MOST_UNROLLED = 1024
"""Runs or vectors of a window. More would make a loop too long for the instruction cache."""


def _micros(
    name: str,
    twin: str,
    grid: Grid,
    records: Mapping[str, Packing],
    code: S3Pie,
    overread: int = OVERREAD,
    **params: object,
) -> Iterator[Micro]:
    params |= {"grid": grid, "records": records, "code": code}
    routine = Routine(f"esp32s3/{twin}", params, code.code_bytes)
    copier = band_row(grid)
    return band_micros(f"esp32s3/{name}", grid, records, routine, code, copier, HEADERS, overread)


def _in_lanes(job: Job) -> Iterator[Micro]:
    for numbers in lane_numbers(job.conv, job.x.dtype):
        for grid in grids(job, numbers.dtype, numbers.lanes):
            can_load = grid.alignment == VECTOR or fits_half(grid) or not job.conv.is_depthwise
            unrolled = len(grid.runs) * min(grid.run_values, 2 * numbers.lanes)
            if not can_load or unrolled > _MOST_UNROLLED:
                continue
            in_a_vector = numbers.dtype.itemsize // numbers.weights.itemsize
            packing = numbers.records(grid.arranged(numbers.weights, in_a_vector))
            yield from _micros(
                f"lanes{numbers.lanes}",
                "lanes",
                grid,
                {"records": packing},
                LaneRoutine(grid, numbers, packing),
                numbers=numbers,
                gain=SPLIT_GAIN,
                reach=SPLIT_REACH,
                scaling=SCALING_BITS,
                bias_bits=BIAS_BITS,
            )


def _as_dots(job: Job) -> Iterator[Micro]:
    if job.conv.is_depthwise or (heads := Heads.of(job)) is None:
        return
    dtype = INT8 if job.x.dtype == job.conv.weights.dtype == INT8 else INT16
    for grid in grids(job, dtype, 1):
        if grid.alignment != VECTOR:
            continue
        rows = grid.arranged(heads.epilogue.weights.astype(dtype), VECTOR // dtype.itemsize)
        weights, vectors = Packing((Field("weights", rows),), UINT8), len(vectors_of(grid))
        if job.across.outputs == len(grid.runs) == 1:
            records = {"weights": replace(weights, overread=2 * VECTOR), "heads": heads.records}
            micros = _micros("dense", "dots", grid, records, Dense(grid, heads), heads=heads)
            yield next(micros)
            if job.pixels == 1:
                continue
        if vectors <= _MOST_UNROLLED:
            records = {"weights": weights, "heads": heads.records}
            pieces = replace(grid, pending=SUM_BYTES * (vectors > len(HELD)))
            code, overread = HeldWeights(pieces, heads), grid.step + OVERREAD
            yield from _micros("dots", "dots", pieces, records, code, overread, heads=heads)


def micros(job: Job) -> Iterator[Micro]:
    yield from _in_lanes(job)
    yield from _as_dots(job)
