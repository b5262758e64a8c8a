"""Where the header and the rows of numbers lie in a CSV file, and what its columns are."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from onnx2mcu.data.cells import HEAD_ROWS, Row, TextFile, is_gap, is_value, number, numbers
from onnx2mcu.data.column import listed, quoted
from onnx2mcu.data.headers import BOOKKEEPING, LABEL_NAMES, by_name, is_header
from onnx2mcu.data.reading import Wanted
from onnx2mcu.errors import InputError, require

_SUMMARY_NAMES = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass(frozen=True)
class Sheet:
    """Where the samples lie in a file."""

    file: TextFile
    header: list[str]
    first_line: int
    head: list[Row]
    """The first rows of samples."""

    @property
    def positions(self) -> list[int]:
        """The columns that hold anything."""
        cells = [self.header, *(row.cells for row in self.head)]
        return sorted({position for row in cells for position, cell in enumerate(row) if cell})

    def name(self, position: int) -> str:
        return Row(0, self.header).cell(position).lstrip("# ")

    def first_cells(self, position: int) -> list[str]:
        return [row.cell(position) for row in self.head]

    def is_text(self, position: int) -> bool:
        return not any(map(is_value, self.first_cells(position)))

    def is_bookkeeping(self, position: int) -> bool:
        return bool(self.header and BOOKKEEPING.fullmatch(self.name(position).lower()))

    def is_row_index(self, position: int) -> bool:
        """The unnamed first column that pandas and R write."""
        counting = [str(index) for index in range(len(self.head) + 1)]
        unnamed = bool(self.header) and self.name(position).lower() in ("", "unnamed: 0")
        return unnamed and self.first_cells(position) in (counting[:-1], counting[1:])

    def picked(self, choices: Sequence[str], option: str) -> list[int]:
        """The columns that an option names, or else numbers from 1."""
        positions, found = self.positions, []
        names = [self.name(position) for position in positions]
        for choice in choices:
            if places := by_name(names, [choice]):
                found.append(positions[places[0]])
                continue
            has = f"Its header has {listed(names, 20)}" if any(names) else "It has no header"
            require(
                choice.isdecimal() and 0 < int(choice) <= len(positions),
                f"{self.file.path} has no single column {quoted(choice)}, which {option} names. "
                f"{has}, and its columns are numbered from 1 to {len(positions)}.",
            )
            found.append(positions[int(choice) - 1])
        return found

    def named_label(self, wanted: Wanted) -> int | None:
        if choice := wanted.recordings.label_column:
            return self.picked([choice], "--label-column")[0]
        taken = {*(port.name for port in wanted.ports), *wanted.recordings.columns}
        named = (p for p in self.positions if self.name(p).lower() in LABEL_NAMES)
        return next((position for position in named if self.name(position) not in taken), None)

    def readings(
        self, positions: Sequence[int], may_miss: bool
    ) -> Iterator[tuple[Row, list[float | None]]]:
        """Each row with its numbers in those columns."""
        chosen = (Row(row.line, list(map(row.cell, positions))) for row in self.rows())
        mark, known = self.file.decimal_mark(chosen), set(self.positions)
        for row in self.rows():
            require(
                all(position in known for position, cell in enumerate(row.cells) if cell),
                f"{self.file.path}, line {row.line} has more values than the other rows. "
                "Repair or remove that row.",
            )
            yield row, _values(self, row, positions, mark, may_miss)

    def rows(self) -> Iterator[Row]:
        """Without comments, a repeated header, and text or totals below the last sample."""
        held: list[Row] = []
        for row in self.file.rows():
            if row.line < self.first_line or row.cells == self.header or _is_comment(row):
                continue
            if not any(map(is_value, row.cells)) or _is_summary(row):
                held.append(row)
                continue
            yield from held  # Among samples they are samples too, though maybe damaged ones.
            held.clear()
            yield row


def _is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith("#") and not re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", first)  # Not #DIV/0!


def _is_summary(row: Row) -> bool:
    return next(filter(None, row.cells)).lower().rstrip(":") in _SUMMARY_NAMES


def locate(file: TextFile, known: Sequence[str]) -> Sheet:
    head = list(islice(file.rows(), HEAD_ROWS))
    counts = [0 if _is_comment(row) else sum(map(is_value, row.cells)) for row in head]
    require(
        any(counts), f"{file.path} holds no numbers. A CSV file has one sample or tick in each row."
    )
    filled = [sum(map(bool, row.cells)) for row in head]
    shapes = Counter((n, len(row.cells)) for n, row in zip(counts, head, strict=True) if n)
    values, width = max(shapes, key=lambda shape: (shapes[shape], shape))

    def is_sample(index: int) -> bool:
        """A damaged sample counts too, so that it is refused and not skipped as a title."""
        as_wide = len(head[index].cells) >= width and 2 * counts[index] >= values
        return as_wide or counts[index] == filled[index] > 1

    first = next(filter(is_sample, range(len(head))))
    usual = [row for row, n in zip(head, counts, strict=True) if n and len(row.cells) == width]
    below = [row for row in usual if row.line > head[first].line and not _is_summary(row)]
    above = [index for index in range(first) if len(head[index].cells) == width]
    if not above and first and width < len(head[first - 1].cells) == filled[first - 1]:
        above = [first - 1]  # Its last columns are empty below it.
    if above:
        header = head[max(above, key=filled.__getitem__)].cells
    elif below and is_header(head[first], below, known, str(file.path)):
        header, first = head[first].cells, first + 1
    else:
        header = []
    samples = [row for row in usual if row.line >= head[first].line]
    return Sheet(file, header, head[first].line, samples)


def _values(
    sheet: Sheet, row: Row, positions: Sequence[int], mark: str, may_miss: bool
) -> list[float | None]:
    cells = [row.cell(position) for position in positions]
    values = numbers(cells, mark)
    if may_miss:
        values = [math.nan if is_gap(cell) else x for cell, x in zip(cells, values, strict=True)]
    if None in values:
        index = values.index(None)
        problem = f"{quoted(cells[index])} is not a number" if cells[index] else "there is no value"
        if any(number(cells[index], other) is not None for other in ".,"):
            problem += f" with the decimal mark '{mark}' that earlier numbers have"
        raise InputError(
            f"{sheet.file.path}, line {row.line}, column {positions[index] + 1}: {problem}. "
            "Repair or remove that row."
        )
    return values
