"""CSV with one tick of a sensor in each row."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from onnx2mcu.data.cells import number, open_text
from onnx2mcu.data.column import Column, listed, quoted
from onnx2mcu.data.headers import by_name, order_notices
from onnx2mcu.data.reading import Wanted
from onnx2mcu.data.recordings import Framing, RecordingReader, framings, only_framing, windows
from onnx2mcu.data.sheet import Sheet, locate
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array

SUFFIXES = frozenset((".csv", ".tsv"))

_BLOCK_ROWS = 1024
_CLOCK = re.compile(
    r"(t|ts|ticks?|sample|time|time.?stamp|elapsed|seconds|millis|micros|ms|us)"
    r"([ _(\[]+(elapsed|s|sec|seconds|ms|us|μs|ns)[)\]]?)?"
)


def _is_clock(sheet: Sheet, position: int) -> bool:
    """Its name says so, and it never runs back. A `t` that does may be a temperature."""
    name = sheet.name(position).casefold()
    return bool(_CLOCK.fullmatch(name)) and _rises(sheet, position)


def _rises(sheet: Sheet, position: int) -> bool:
    cells = sheet.first_cells(position)
    readings = ([number(cell, mark) for cell in cells] for mark in ".,")
    whole = ([x for x in values if x is not None] for values in readings if None not in values)
    return any(xs[0] < xs[-1] and all(a <= b for a, b in pairwise(xs)) for xs in whole if xs)


def _label_position(sheet: Sheet, wanted: Wanted) -> int | None:
    """Without a name, it is the only column of words that is not the time."""
    if (named := sheet.named_label(wanted)) is not None:
        return named
    texts = [p for p in sheet.positions if sheet.is_text(p) and not sheet.is_bookkeeping(p)]
    words = [p for p in texts if all(cell[:1].isalpha() for cell in sheet.first_cells(p))]
    return words[0] if len(words) == 1 and not wanted.recordings.columns else None


def channel_positions(sheet: Sheet, port: Port, wanted: Wanted, known: Sequence[str]) -> list[int]:
    if wanted.recordings.columns:
        return sheet.picked(wanted.recordings.columns, "--columns")
    label = _label_position(sheet, wanted)
    positions = [p for p in sheet.positions if p != label and not sheet.is_row_index(p)]
    if known and (places := by_name([sheet.name(p) for p in positions], known)):
        return [positions[place] for place in places]
    measured = [
        position
        for position in positions
        if not (sheet.is_text(position) or sheet.is_bookkeeping(position))
        and not _is_clock(sheet, position)
    ]
    counts = (len(measured), len(measured) - 1)
    fits = [bool(framings(port, count, wanted.recordings.first_axis)) for count in counts]
    has_unnamed_clock = fits[1] and not sheet.header and _rises(sheet, measured[0])
    require(
        not (has_unnamed_clock and fits[0]),
        f"{sheet.file.path} has no header, and its first column may be a clock or a channel. "
        "Pick the model's channels with --columns.",
    )
    return measured[has_unnamed_clock:]


class LogReader(RecordingReader):
    def __init__(self, port: Port, wanted: Wanted) -> None:
        self._port, self._wanted = port, wanted
        self._known = tuple(wanted.column_names)
        self._framing: Framing | None = None
        self._labels: list[str] = []
        self._numbers: dict[str, int] = {}
        self._short = 0

    @property
    def labels(self) -> list[str]:
        return self._labels

    @property
    def notices(self) -> list[str]:
        assert self._framing is not None
        ticks, hop = self._framing.ticks, self._wanted.recordings.hop
        names = f" ({listed(self.column_names)})" if self.column_names else ""
        return [
            f"Each row is read as one tick of {self._framing.channels} channels{names}, in windows "
            f"of {ticks} ticks that start {hop or ticks} apart."
            + (f" Files shorter than that were skipped: {self._short}." if self._short else "")
        ]

    def append(self, file: Path, column: Column) -> None:
        with open_text(file) as text:
            self.append_sheet(locate(text, self._known), column)

    def append_sheet(self, sheet: Sheet, column: Column) -> None:
        positions = channel_positions(sheet, self._port, self._wanted, self._known)
        framing, label = self._framed(sheet, positions), _label_position(sheet, self._wanted)
        blocks = self._blocks(sheet, positions, label)
        for window in windows(blocks, framing.ticks, self._wanted.recordings.hop):
            if len(window) < framing.ticks:
                self._short += 1
                continue
            column.append(framing.sample(window[:, :-1]), str(sheet.file.path))
            if label is not None:
                self._labels.append(list(self._numbers)[_commonest(window[:, -1])])

    def _framed(self, sheet: Sheet, positions: Sequence[int]) -> Framing:
        port, path, names = self._port, sheet.file.path, [sheet.name(p) for p in positions]
        found = framings(port, len(positions), self._wanted.recordings.first_axis)
        require(
            found,
            f"{path} has {len(positions)} columns of readings"
            + (f" ({listed(names)})" if any(names) else "")
            + f", which are no axis of input {quoted(port.name)}, {list(port.shape)}. "
            "Pick the model's channels with --columns.",
        )
        framing = only_framing(found, port, path)
        require(
            self._framing in (None, framing),
            f"{path} has other columns than the files before it. Pick them with --columns.",
        )
        if not self._wanted.recordings.columns:
            order_notices(names, self._known, str(path))
        if all(names) and self._framing is None:
            self._known = self.column_names = tuple(names)
        self._framing = framing
        return framing

    def _blocks(self, sheet: Sheet, positions: Sequence[int], label: int | None) -> Iterator[Array]:
        """Each tick's readings, and then a number for its label."""
        rows, numbers = sheet.readings(positions, self._wanted.missing_values), self._numbers
        while block := list(islice(rows, _BLOCK_ROWS)):
            names = ["" if label is None else row.cell(label) for row, _ in block]
            codes = [numbers.setdefault(name, len(numbers)) for name in names]
            yield np.column_stack([np.array([values for _, values in block]), codes])


def _commonest(codes: Array) -> int:
    """In a tie, the one that comes last: a model's answer is about the window's end."""
    _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return int(codes[np.flatnonzero(counts[inverse] == counts.max())[-1]])
