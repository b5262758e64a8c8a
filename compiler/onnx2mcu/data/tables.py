"""CSV with one sample a row."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from onnx2mcu.data.cells import (
    HEAD_ROWS,
    Row,
    TextFile,
    is_gap,
    is_value,
    number,
    numbers,
    open_text,
)
from onnx2mcu.data.column import listed, quoted
from onnx2mcu.data.headers import BOOKKEEPING, LABEL_NAMES, by_name, is_header, order_notices
from onnx2mcu.data.reading import Found, Wanted
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port

_SUMMARY_NAMES = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass(frozen=True)
class _Table:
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
        return _cell(self.header, position).lstrip("# ")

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


def _cell(cells: Sequence[str], position: int) -> str:
    return cells[position] if position < len(cells) else ""


def _is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith("#") and not re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", first)  # Not #DIV/0!


def _is_summary(row: Row) -> bool:
    return next(filter(None, row.cells)).lower().rstrip(":") in _SUMMARY_NAMES


def _locate(file: TextFile, known: Sequence[str]) -> _Table:
    head = list(islice(file.rows(), HEAD_ROWS))
    counts = [0 if _is_comment(row) else sum(map(is_value, row.cells)) for row in head]
    require(any(counts), f"{file.path} holds no numbers. A CSV file has one sample in each row.")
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
    if above:
        header = head[max(above, key=filled.__getitem__)].cells
    elif below and is_header(head[first], below, known, str(file.path)):
        header, first = head[first].cells, first + 1
    else:
        header = []
    samples = [row for row in usual if row.line >= head[first].line]
    return _Table(file, header, head[first].line, samples)


def _size(ports: Sequence[Port]) -> int:
    return sum(math.prod(port.shape) for port in ports)


def _label_position(table: _Table, wanted: Wanted) -> int | None:
    positions, inputs = table.positions, {port.name for port in wanted.ports}
    for position in positions:
        if table.name(position).lower() in LABEL_NAMES and table.name(position) not in inputs:
            return position
    positions = [position for position in positions if not _is_bookkeeping(table, position)]
    texts = [position for position in positions if _is_text(table, position)]
    if len(positions) == _size(wanted.required) + 1:
        if texts in ([positions[0]], [positions[-1]]):
            return texts[0]
        if table.name(positions[-1]).lower() == "y":
            return positions[-1]
    return None


def _is_text(table: _Table, position: int) -> bool:
    return not any(map(is_value, _head(table, position)))


def _head(table: _Table, position: int) -> list[str]:
    return [_cell(row.cells, position) for row in table.head]


def _is_bookkeeping(table: _Table, position: int) -> bool:
    return bool(table.header and BOOKKEEPING.fullmatch(table.name(position).lower()))


def _is_row_index(table: _Table, position: int) -> bool:
    """The unnamed first column that pandas and R write."""
    counting = [str(index) for index in range(len(table.head) + 1)]
    unnamed = bool(table.header) and table.name(position).lower() in ("", "unnamed: 0")
    return unnamed and _head(table, position) in (counting[:-1], counting[1:])


def _assign(table: _Table, wanted: Wanted, label: int | None) -> tuple[Sequence[Port], list[int]]:
    """The inputs that the table feeds, and the column of each of their values."""
    positions = [p for p in table.positions if p != label and not _is_row_index(table, p)]
    names = [table.name(position) for position in positions]
    if wanted.column_names and (places := by_name(names, wanted.column_names)):
        return wanted.required, [positions[place] for place in places]
    scalars = all(_size([port]) == 1 for port in wanted.ports)
    if scalars and (places := by_name(names, [port.name for port in wanted.ports])):
        return wanted.ports, [positions[place] for place in places]
    numeric = [position for position in positions if not _is_text(table, position)]
    measured = [position for position in numeric if not _is_bookkeeping(table, position)]
    for chosen in (positions, numeric, measured):
        for ports in (wanted.required, wanted.ports):
            if len(chosen) == _size(ports):
                return ports, chosen
    raise InputError(
        f"{table.file.path} has {len(numeric)} columns of numbers, but input "
        f"{listed([port.name for port in wanted.required])} takes {_size(wanted.required)}. "
        "Give one whole sample in each row, and name a column of classes 'label' in a header."
    )


def _values(
    table: _Table, row: Row, positions: Sequence[int], mark: str, may_miss: bool
) -> list[float | None]:
    cells = [_cell(row.cells, position) for position in positions]
    values = numbers(cells, mark)
    if may_miss:
        values = [math.nan if is_gap(cell) else x for cell, x in zip(cells, values, strict=True)]
    if None in values:
        index = values.index(None)
        problem = f"{quoted(cells[index])} is not a number" if cells[index] else "there is no value"
        if any(number(cells[index], other) is not None for other in ".,"):
            problem += f" with the decimal mark '{mark}' that earlier numbers have"
        raise InputError(
            f"{table.file.path}, line {row.line}, column {positions[index] + 1}: {problem}. "
            "Repair or remove that row."
        )
    return values


def read_csv(path: Path, wanted: Wanted) -> Found:
    with open_text(path) as file:
        return _read_table(_locate(file, wanted.column_names), wanted)


def _read_table(table: _Table, wanted: Wanted) -> Found:
    path, label = table.file.path, _label_position(table, wanted)
    ports, positions = _assign(table, wanted, label)
    names = [table.name(position) for position in positions]
    found = Found([wanted.column(port) for port in ports])
    if len(names) > 1 and names != [port.name for port in ports]:
        found.notices = order_notices(names, wanted.column_names, str(path))
    if all(names) and len(ports) == len(wanted.required):
        found.column_names = names
    mark = table.file.decimal_mark(
        Row(row.line, [_cell(row.cells, position) for position in positions])
        for row in table.rows()
    )
    ends = np.cumsum([_size([port]) for port in ports])
    known, labels = set(table.positions), []
    for row in table.rows():
        where = f"{path}, line {row.line}"
        require(
            all(position in known for position, cell in enumerate(row.cells) if cell),
            f"{where} has more values than the other rows. Repair or remove that row.",
        )
        values = np.array([_values(table, row, positions, mark, wanted.missing_values)])
        for column, part in zip(found.columns, np.split(values, ends[:-1], axis=1), strict=True):
            column.append(part, where)
        if label is not None:
            labels.append(_cell(row.cells, label))
        wanted.advance(row.line, table.file.lines)
    if labels:
        found.take_labels(np.array(labels))
    return found
