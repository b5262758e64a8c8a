"""The kernel of a Spectrum: one frame at a time, in a scratch that the FFT works in."""

from dataclasses import replace

import numpy as np

from onnx2mcu.backend.c_syntax import c_number, narrowest
from onnx2mcu.backend.kernel import Kernel, Packed, Request, Routine
from onnx2mcu.backend.plain.work import arithmetic, library_call, loops, reading, straight
from onnx2mcu.ir.bands import Bands
from onnx2mcu.ir.fft import Butterflies, Fft, in_q31
from onnx2mcu.ir.fixed_spectrum import LOG_TABLE, ROOT_TABLE
from onnx2mcu.ir.ops import Spectrum
from onnx2mcu.ir.ops.spectrum import MAGNITUDE, PARTS, Lift
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import FLOAT, INT32, UINT64, Array, DType, limits
from onnx2mcu.targets import Target, Work

_MOST_UNROLLED = 5
"""A larger radix is a plain transform: two loops, with its terms in the scratch."""
_LIFTS = ("bin_offset", "bin_floor", "log_offset", "log_floor")
_LAYOUTS = {
    "twiddles": "Cosine and sine in turn: each stage's roots and twiddles, then the last step's",
    "places": "Where each sample goes in the FFT's input",
    "weights": "Band after band, each from its first bin to its last",
}


def _butterfly(stage: Butterflies, dtype: DType, target: Target) -> Work:
    radix, half = stage.radix, stage.radix // 2
    twiddles = (radix - 1) * (stage.span > 1)
    work = straight(4 * radix + 2 * twiddles, 2 * radix + 2 * twiddles)
    work += arithmetic((6 if dtype == FLOAT else 8) * twiddles, dtype, target)
    if radix % 2 == 0:
        return work + arithmetic(radix * radix, dtype, target)
    products = straight(2, 2) + arithmetic(8, dtype, target)
    if radix > _MOST_UNROLLED:
        return work + loops([half, half], products + straight(8, 4))
    return work + products.unrolled(half * half) + arithmetic(14 * half, dtype, target)


def _fft(fft: Fft, dtype: DType, target: Target) -> tuple[Routine, Array, Work]:
    """The routine, its twiddles, and the work of one call."""
    tables, stages, work = list[Array](), [], straight(20)

    def placed(numbers: Array) -> int:
        tables.append(numbers.ravel())
        return 2 * sum(map(len, tables[:-1]))

    for stage in fft.stages:
        stages.append((stage, placed(stage.roots), placed(stage.twiddles)))
        blocks = fft.points // (stage.radix * stage.span)
        work += loops([stage.span, blocks], _butterfly(stage, dtype, target))
    # The last step needs half of each product, which is what integers give anyway.
    parting_at = placed(fft.parting_twiddles / (2 if dtype == FLOAT else 1))
    if fft.is_halved:
        work += loops([fft.points // 2 + 1], straight(12, 6) + arithmetic(16, dtype, target))
    params = {
        "fft": fft,
        "ctype": "float" if dtype == FLOAT else "int32_t",
        "stages": stages,
        "parting_at": parting_at,
        "most_unrolled": _MOST_UNROLLED,
    }
    numbers = np.concatenate(tables)
    twiddles = numbers.astype(np.complex64).view(FLOAT) if dtype == FLOAT else in_q31(numbers)
    return Routine("plain/fft", params, work.code_bytes), twiddles, replace(work, code_bytes=0)


def _lifts(op: Spectrum) -> dict[str, str]:
    """C for each that is not zero, as the frame's energies need it."""
    if (fixed := op.fixed) is None:
        log_lift = op.log_lift or Lift()
        values = op.bin_lift.offset, op.bin_lift.floor, log_lift.offset, log_lift.floor
        return {name: c_number(x) for name, x in zip(_LIFTS, values, strict=True) if x}
    energies = (fixed.bin_offset, 2), (fixed.bin_floor, 2), (fixed.log_offset, op.measure)
    return {
        name: f"(uint64_t){c_number(x, UINT64)} >> {'2 * ' * (n - 1)}({fixed.most_boost} - boost)"
        for name, (x, n) in zip(_LIFTS, energies, strict=False)
        if x
    }


def _by_output(op: Spectrum, widths: Array) -> dict[str, Array]:
    """What the last loop looks up for each output."""
    found = {"picks": narrowest(op.picks * (1 if op.measure == PARTS else 2))}
    if op.bands is not None:
        found["widths"] = narrowest(widths)
    if op.fixed is not None:
        return found | {"multipliers": op.fixed.multipliers, "addends": op.fixed.addends}
    if np.any(op.gains != 1):
        found["gains"] = op.gains.astype(FLOAT)
    if op.bias is not None and op.bias.any():
        found["bias"] = op.bias.astype(FLOAT)
    return found


def _measuring(op: Spectrum, bins: int, widths: Array, target: Target) -> Work:
    """All that follows the FFT."""
    if op.fixed is None:
        function, product = library_call(target), straight(2, 2) + arithmetic(2, FLOAT, target)
        energy, stored = straight(1) + product.unrolled(2), straight(4, 1) + product
    else:
        function, product = straight(45, 3), straight(11, 3)
        energy, stored = straight(11, 2), straight(22, 4)
    energy += function if op.measure == MAGNITUDE else Work()
    stored += function if op.log_lift else Work()
    work = loops([len(widths)], stored)
    if op.bands is not None:
        work += straight(6, 1) * len(widths) + loops([int(widths.sum())], product)
    return work if op.measure == PARTS else work + loops([bins], energy)


def spectrum(op: Spectrum, request: Request) -> Kernel:
    fixed, fft, target, channels = op.fixed, op.fft, request.target, request.x.shape[3]
    dtype = INT32 if fixed else FLOAT
    # Rows at the ends that the taper turns to zero are not read.
    by_row = (fixed.taper if fixed else op.taper.astype(FLOAT)).reshape(-1, channels)
    used = np.flatnonzero(by_row.any(1)) if by_row.any() else np.zeros(1, int)
    rows = slice(int(used[0]), int(used[-1]) + 1)
    taper = by_row[rows].ravel()
    places = fft.places(op.start, by_row.size).reshape(by_row.shape)[rows]
    routine, twiddles, transforming = _fft(fft, dtype, target)
    constants = {"taper": taper, "places": narrowest(places), "twiddles": twiddles}

    widths = np.ones(len(op.picks), int)
    if (bands := fixed.bands if fixed else op.bands) is not None:
        widths = np.add(*Bands.of(bands))
        weights = Bands(0 * widths, widths).packed(bands)
        constants["weights"] = weights if fixed else weights.astype(FLOAT)
    if fixed and op.measure == MAGNITUDE:
        constants["roots"] = ROOT_TABLE
    if fixed and op.log_lift:
        constants["logs"] = LOG_TABLE
    by_output = _by_output(op, widths)
    shared = {key: c_number(x[0], x.dtype) for key, x in by_output.items() if np.all(x == x[0])}
    constants |= {key: x for key, x in by_output.items() if key not in shared}

    bins, lifts = range(int(op.picks.min()), int((op.picks + widths).max())), _lifts(op)
    has_gaps = op.window.is_padded or taper.size < 2 * fft.points
    params = {
        "op": op,
        "fixed": fixed,
        "first_row": rows.start - op.window.before[0],
        "rows": rows.stop - rows.start,
        "has_gaps": has_gaps,
        "has_holes": not taper.all(),
        "has_gains": "gains" in by_output,
        "has_bias": "bias" in by_output,
        "bins": bins,
        "lifts": lifts,
        "lift_names": [name if name in lifts else "" for name in _LIFTS],
        "shared": shared,
        "bounds": fixed and limits(fixed.dtype),
    }
    frame = loops([taper.size], straight(8, 3) + arithmetic(1, dtype, target))
    frame += loops([taper.size], straight(5, 1)) if fixed else Work()
    frame += loops([fft.points], straight(2)) if has_gaps else Work()
    frame += straight(40) + transforming + _measuring(op, len(bins), widths, target)
    frames = request.y.shape[1]
    work = loops([frames], frame) + replace(reading(constants.values()), sweeps=frames)
    terms = max((stage.radix for stage in fft.stages if stage.radix > _MOST_UNROLLED), default=0)
    return Kernel(
        "plain/spectrum",
        params,
        {key: Packed(x.copy, _LAYOUTS.get(key, "")) for key, x in constants.items()},
        {"fft": routine},
        ("onnx2mcu_spectrum.h",) if fixed else (),
        work=work,
        needs=Needs(scratch=8 * (fft.points + 1 + terms)),
    )
