"""Convolutions of every kind: each block of 16 or 8 channels runs over a strip's pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from onnx2mcu.backend.conv.band import band_micros
from onnx2mcu.backend.conv.grid import Grid, grids
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro
from onnx2mcu.backend.conv.packer import Field, Packing, round_up
from onnx2mcu.backend.isa.esp32p4.copying import band_row
from onnx2mcu.backend.isa.esp32p4.pie import HEADERS, VECTOR, P4Pie
from onnx2mcu.backend.isa.esp32p4.products import MOST_IN_LINE, Products, Taps, is_in_line
from onnx2mcu.backend.isa.esp32p4.rescaling import Outputs, Rescaling
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.types import INT8, INT16, UINT8, DType


@dataclass(frozen=True)
class UnalignedGrid(Grid):
    @property
    def spills(self) -> bool:
        """The P4 stores anywhere, and any part of a vector."""
        return False


class _Routine(P4Pie):
    def __init__(self, grid: Grid, rescaling: Rescaling, packing: Packing) -> None:
        super().__init__()
        job, self.grid, self.packing = grid.job, grid, packing
        roles = "records", "in", "out", "count"
        self.record, self.source, self.target, self.count = map(self.take, roles)
        # A lone pixel needs no pointers of its own: one walks through all the records.
        self.is_lone = job.pixels == 1
        self.x, self.out, self.bias, self.w, self.numbers = (
            (self.source, self.target, self.record, self.record, self.record)
            if self.is_lone
            else map(self.take, ("window", "output", "bias", "weights", "rescaling"))
        )
        start, stored = packing.offset_of("weights"), packing.fields[1].values.dtype
        self.products: Products | Taps = (
            Taps(self, grid, self.x, self.w, start)
            if job.conv.is_depthwise
            else Products(self, grid, stored, self.x, self.w, start)
        )
        self.outputs = Outputs(self, rescaling, packing, self.numbers)
        self.outputs.prepare()
        if grid.pending and isinstance(self.products, Products):
            self.products.stage_low_bytes()
        self._blocks()
        self.finish()

    def _blocks(self) -> None:
        grid, job = self.grid, self.grid.job
        if not self.is_lone:
            self.scale(self.count, self.count, grid.columns * grid.out_step)
            self.end, self.row_end = self.scalar("the last output"), self.scalar("a row's end")
        whole, rest = divmod(job.channels, grid.lanes)
        steps = {
            self.record: self.packing.record_bytes,
            self.source: VECTOR * job.conv.is_depthwise,
            self.target: grid.lanes * job.y.dtype.itemsize,
        }
        if whole:
            with self.turns(whole, steps, self.scalar("the last record")):
                self._block(grid.lanes)
        if rest:
            for pointer, step in steps.items():
                self.seek(pointer, whole * step)
                self.at[pointer] = 0
            self._block(rest)

    def _block(self, channels: int) -> None:
        grid, products, outputs = self.grid, self.products, self.outputs
        if self.is_lone:
            self._pixel(channels)
            return
        self.point(self.numbers, self.record, self.packing.offsets[2])
        spare = [q for q in ("q7", "q6", "q5") if q not in products.taken]
        products.goes_round = outputs.hold(spare) and products.can_go_round
        self.point(self.w, self.record, products.start)
        if products.goes_round:
            products.load_first_weights()
            self.seek(self.w, products.start + VECTOR * len(products.registers))
        if outputs.first_load is not None:
            self.seek(self.numbers, outputs.first_load)
        for pointer, base in (
            (self.bias, self.record),
            (self.x, self.source),
            (self.out, self.target),
        ):
            self.point(pointer, base)
        self.emit("add", self.end, self.target, self.count)
        steps = {
            self.out: grid.out_step,
            self.x: grid.step,
            self.bias: 0,
            self.w: 0,
            self.numbers: 0,
        }
        if grid.columns == 1:
            with self.until(self.out, self.end, steps):
                self._pixel(channels)
            return
        row = {self.out: grid.columns * grid.out_step, self.x: grid.row_step}
        with self.until(self.out, self.end, row), self.turns(grid.columns, steps, self.row_end):
            self._pixel(channels)

    def _pixel(self, channels: int) -> None:
        job, products = self.grid.job, self.products
        if isinstance(products, Products) and products.by_bytes:
            products.write_by_bytes(self.bias)
        else:
            products.load_first_input()
            self.load_sums(self.bias, 0)
            if not products.goes_round:
                products.load_first_weights()
            products.write()
        firsts = job.block_channels[:, 0].tolist()
        unit = math.gcd(math.gcd(job.out_pitch, *firsts) * job.y.dtype.itemsize, 4)
        self.outputs.store(self.out, channels, unit)


def _packing(grid: Grid, rescaling: Rescaling) -> Packing:
    weights, multiple = rescaling.epilogue.weights, 2
    if grid.job.conv.is_depthwise:
        weights, multiple = grid.arranged(weights.astype(grid.dtype)), 1
    else:
        period = 4 if weights.dtype != rescaling.values else 2
        weights = grid.arranged(weights, 1 if is_in_line(grid) else period)
    stored = Field("weights", weights, step=1, multiple=multiple)
    record = rescaling.bias, stored, *rescaling.fields
    return Packing(record, UINT8, grid.lanes, "padded", overread=2 * VECTOR)


def _grid_micros(grid: Grid, rescaling: Rescaling) -> Iterator[Micro]:
    packing = _packing(grid, rescaling)
    code, records = _Routine(grid, rescaling, packing), {"records": packing}
    params = {"grid": grid, "records": records, "rescaling": rescaling, "code": code}
    name = "conv_by_bytes" if rescaling.by_bytes else "conv"
    yield from band_micros(
        f"esp32p4/{'depthwise' if grid.job.conv.is_depthwise else name}",
        grid,
        records,
        Routine("esp32p4/conv", params, code.code_bytes),
        code,
        band_row(grid) if grid.is_band else None,
        HEADERS,
        overread=2 * VECTOR if grid.pending else VECTOR,
    )


def _value_types(job: Job) -> list[DType]:
    """Those in which the products can be taken. Long sums by int8 weights pay for two passes."""
    conv = job.conv
    if conv.weights.dtype == INT16 or (conv.is_depthwise and job.x.dtype == INT16):
        return [INT16]
    # A lone pixel waits for flash, and records of 8 channels hold fewer zeros.
    is_half_empty = job.pixels == 1 and 0 < job.channels % 16 <= 8 and not conv.is_depthwise
    return [INT16, INT8] if job.x.dtype == INT16 or is_half_empty else [INT8]


def micros(job: Job) -> Iterator[Micro]:
    if job.conv.is_depthwise and job.taps > MOST_IN_LINE:
        return
    for values in _value_types(job):
        if (rescaling := Rescaling.of(job.conv, job.x.dtype, values, job.pixels == 1)) is None:
            continue
        found = list(grids(job, job.x.dtype if rescaling.by_bytes else values, rescaling.lanes))
        for grid in found:
            if (grid.pitch, grid.is_band) == (found[0].pitch, found[0].is_band):
                own = UnalignedGrid(**{x.name: getattr(grid, x.name) for x in fields(grid)})
                yield from _grid_micros(own, rescaling)
                if rescaling.by_bytes and job.pixels == len(grid.runs) == 1:
                    low_bytes = round_up(grid.run_values, VECTOR)
                    yield from _grid_micros(replace(own, pending=low_bytes), rescaling)
