"""A CSV file: one sample a row, unless its columns only fit the input as a log of ticks."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx2mcu.data.cells import open_text
from onnx2mcu.data.column import listed
from onnx2mcu.data.headers import by_name, order_notices
from onnx2mcu.data.logs import LogReader, channel_positions
from onnx2mcu.data.reading import Found, Wanted
from onnx2mcu.data.recordings import framings
from onnx2mcu.data.sheet import Sheet, locate
from onnx2mcu.errors import InputError
from onnx2mcu.ir.model import Port

_Assigned = tuple[Sequence[Port], list[int]]
"""The inputs that a table feeds, and the column of each of their values."""


def _size(ports: Sequence[Port]) -> int:
    return sum(math.prod(port.shape) for port in ports)


def _label_position(sheet: Sheet, wanted: Wanted) -> int | None:
    if (named := sheet.named_label(wanted)) is not None or wanted.recordings.columns:
        return named
    positions = [position for position in sheet.positions if not sheet.is_bookkeeping(position)]
    texts = list(filter(sheet.is_text, positions))
    if len(positions) == _size(wanted.required) + 1:
        if texts in ([positions[0]], [positions[-1]]):
            return texts[0]
        if sheet.name(positions[-1]).lower() == "y":
            return positions[-1]
    return None


def _candidates(sheet: Sheet, wanted: Wanted, label: int | None) -> list[int]:
    if wanted.recordings.columns:
        return sheet.picked(wanted.recordings.columns, "--columns")
    return [p for p in sheet.positions if p != label and not sheet.is_row_index(p)]


def _assign(sheet: Sheet, wanted: Wanted, positions: list[int]) -> _Assigned | None:
    names = [sheet.name(position) for position in positions]
    known = () if wanted.recordings.columns else wanted.column_names
    if len(known) == _size(wanted.required) and (places := by_name(names, known)):
        return wanted.required, [positions[place] for place in places]
    scalars = all(_size([port]) == 1 for port in wanted.ports)
    if scalars and (places := by_name(names, [port.name for port in wanted.ports])):
        return wanted.ports, [positions[place] for place in places]
    numeric = [position for position in positions if not sheet.is_text(position)]
    measured = [position for position in numeric if not sheet.is_bookkeeping(position)]
    for chosen in (positions, numeric, measured):
        for ports in (wanted.required, wanted.ports):
            if len(chosen) == _size(ports):
                return ports, chosen
    return None


def read_csv(path: Path, wanted: Wanted) -> Found:
    with open_text(path) as file:
        sheet = locate(file, wanted.column_names)
        label = _label_position(sheet, wanted)
        positions = _candidates(sheet, wanted, label)
        if assigned := _assign(sheet, wanted, positions):
            return _read_table(sheet, wanted, assigned, label)
        if _is_log(sheet, wanted):
            return _read_log(sheet, wanted)
    raise InputError(
        f"{path} has {sum(not sheet.is_text(p) for p in positions)} columns of numbers, but input "
        f"{listed([port.name for port in wanted.required])} takes {_size(wanted.required)}. "
        "Give one whole sample in each row, and name a column of classes 'label' in a header. "
        "For a log with one tick a row, pick the model's channels with --columns."
    )


def _is_log(sheet: Sheet, wanted: Wanted) -> bool:
    if len(wanted.required) != 1:
        return False
    (port,) = wanted.required
    positions = channel_positions(sheet, port, wanted, wanted.column_names)
    return bool(framings(port, len(positions), None))


def _read_log(sheet: Sheet, wanted: Wanted) -> Found:
    (port,) = wanted.required
    reader, found = LogReader(port, wanted), Found([wanted.column(port)])
    reader.append_sheet(sheet, found.columns[0])
    found.take_recordings(reader, sheet.file.path)
    return found


def _read_table(sheet: Sheet, wanted: Wanted, assigned: _Assigned, label: int | None) -> Found:
    path, (ports, positions) = sheet.file.path, assigned
    names = [sheet.name(position) for position in positions]
    found = Found([wanted.column(port) for port in ports])
    if len(names) > 1 and names != [port.name for port in ports] and not wanted.recordings.columns:
        found.notices = order_notices(names, wanted.column_names, str(path))
    if all(names) and len(ports) == len(wanted.required):
        found.column_names = names
    ends, labels = np.cumsum([_size([port]) for port in ports]), []
    for row, values in sheet.readings(positions, wanted.missing_values):
        parts = np.split(np.array([values]), ends[:-1], axis=1)
        for column, part in zip(found.columns, parts, strict=True):
            column.append(part, f"{path}, line {row.line}")
        if label is not None:
            labels.append(row.cell(label))
        wanted.advance(row.line, sheet.file.lines)
    if labels:
        found.take_labels(np.array(labels))
    return found
