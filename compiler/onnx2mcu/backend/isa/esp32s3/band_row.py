"""Copies a row of the input into a band: aligned, padded and perhaps widened."""

import math

from onnx2mcu.backend.conv.grid import VECTOR, Grid
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.isa.esp32s3.pie import Load, S3Pie

_PADDING, _ZEROS, _BEHIND, _AHEAD = "q7", "q6", "q5", "q4"
_UNROLLED = 3
"""Turns that are cheaper in a line than in a loop."""
OVERREAD = 2 * VECTOR


class _Copier(S3Pie):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid, self.pieces = grid, grid.pieces
        self.widens = grid.dtype != grid.job.x.dtype
        self.is_aligned = self.pieces.source_alignment == VECTOR
        roles = "to", "from", "padding", "pieces", "vectors"
        self.to, self.source, self.word, self.outer, self.inner = map(self.take, roles)

    def write(self) -> None:
        grid, job = self.grid, self.grid.job
        if job.conv.window.is_padded:
            self.fill(_PADDING, job.conv.pad_value, grid.dtype, self.word)
        if job.down.is_padded:
            real = self.label()
            self.emit("bnez", self.source, f"{real}f", taken=1)
            with self.repeated(0):
                self._pad(grid.row_bytes // VECTOR)
                self.emit("retw")
            self.place(real)
        if self.widens:
            self.vector("zero.q", _ZEROS)
        self._pad(grid.lead // VECTOR)
        with self.times(self.pieces.number, self.outer):
            self._copy_piece()
        self._pad_after()

    def _pad(self, vectors: int) -> None:
        with self.times(vectors if vectors > _UNROLLED else 1, self.inner):
            for _ in range(1 if vectors > _UNROLLED else vectors):
                self.store_vector(_PADDING, self.to)

    def _copy_piece(self) -> None:
        stores = math.ceil(self.pieces.values * self.grid.dtype.itemsize / VECTOR)
        if not self.is_aligned:
            self.emit("ee.ld.128.usar.ip", _BEHIND, self.source, VECTOR, loads=(_BEHIND,))
        each = 4 if self.widens else 2
        turns = stores // each if stores > each * _UNROLLED else 0
        if turns:
            with self.times(turns, self.inner):
                self._copy(each)
        for done in range(turns * each, stores, each):
            self._copy(min(each, stores - done))
        if self.pieces.number > 1:
            loads = math.ceil(stores / (1 + self.widens)) + (not self.is_aligned)
            self.add(self.source, self.pieces.source_step - loads * VECTOR)

    def _copy(self, stores: int) -> None:
        """Two loads at a time, so that neither is waited for."""
        loaded = ("q0", "q1")[: math.ceil(stores / (1 + self.widens))]
        for register in loaded:
            self.load_vector(Load(register if self.is_aligned else _AHEAD, self.source))
            if not self.is_aligned:
                self.vector("src.q.qup", register, _BEHIND, _AHEAD)
        results = []
        for low, high in zip(loaded, ("q2", "q3"), strict=False):
            if self.widens:
                self.widen(low, high, _ZEROS)
            results += [low, high][: 1 + self.widens]
        for register in results[:stores]:
            self.store_vector(register, self.to)

    def _pad_after(self) -> None:
        """The last vector that was copied may reach into the padding."""
        grid = self.grid
        boundary = round_up(grid.copied_end, VECTOR)
        place, end = grid.copied_end, min(grid.padded_end, boundary)
        if place < end:
            self.emit("addi", self.outer, self.to, -VECTOR)
        while place < end:
            size = math.gcd(place, 4)
            self.emit(f"s{8 * size}i", self.word, self.outer, place % VECTOR)
            place += size
        self._pad((grid.row_bytes - boundary) // VECTOR)


def band_row(grid: Grid) -> S3Pie | None:
    if not grid.is_band:
        return None
    code = _Copier(grid)
    with code.function():
        code.write()
    return code
