"""A table's header: whether a row of numbers is one, and which columns its names pick."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from onnx2mcu.data.cells import Row, number
from onnx2mcu.data.column import listed, quoted
from onnx2mcu.data.labels import name_key
from onnx2mcu.errors import InputError, require

LABEL_NAMES = ("label", "labels", "class", "target")
BOOKKEEPING = re.compile(r"|unnamed: 0|#|index|id|date|datetime|time|timestamp")

_FAR_SPANS = 3
_ROWS_FOR_A_SPAN = 5

_Numbers = Sequence[float]


def _is_sorted(values: _Numbers) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _is_whole(values: _Numbers) -> bool:
    return all(value.is_integer() for value in values)


def _is_evenly_spaced(values: _Numbers) -> bool:
    return bool(np.allclose(np.diff(values), values[1] - values[0], rtol=0.01, atol=0))


_HEADER_TRAITS: tuple[tuple[int, Callable[[_Numbers], bool]], ...] = (
    (3, _is_whole),
    (4, _is_evenly_spaced),
    (6, _is_sorted),
)
"""Each with the number of sorted values from which it is unlikely to be chance."""


def _number(cell: str) -> float | None:
    value = number(cell, ".")
    return number(cell, ",") if value is None else value


def is_header(row: Row, below: Sequence[Row], known: Sequence[str], where: str) -> bool:
    """For a file's first row, which holds numbers. Refuses one that may be either."""
    keys = [name_key(cell) for cell in row.cells]
    if known and set(map(name_key, known)) <= set(keys):
        return True
    if any(key in LABEL_NAMES or (key and BOOKKEEPING.fullmatch(key)) for key in keys):
        texts = {name_key(cell) for other in below for cell in other.cells}
        if any(key and _number(key) is None and key not in texts for key in keys):
            return True
    first = {at: value for at, cell in enumerate(row.cells) if (value := _number(cell)) is not None}
    cells = ([other.cells[at] for at in first if at < len(other.cells)] for other in below)
    parsed = ([value for value in map(_number, some) if value is not None] for some in cells)
    values, rows = list(first.values()), [some for some in parsed if len(some) == len(first)]
    if len(values) < 2 or not rows:
        return False
    counts = values == list(range(len(values)))  # As pandas names columns that have no names.
    if counts and (not all(map(_is_whole, rows)) or _stands_out(values, rows)):
        return True
    require(
        not counts and not _stands_out(values, rows),
        f"{where}, line {row.line}: {listed(row.cells, 4)} may be a header or a sample. If it is "
        "a header, start the line with #. If it is a sample, put a header above it.",
    )
    return False


def _stands_out(values: _Numbers, rows: Sequence[_Numbers]) -> bool:
    """As wavelengths, frequencies or channel numbers do from the readings below them."""
    if _is_sorted(values) and any(
        len(values) >= least and has(values) and not any(map(has, rows))
        for least, has in _HEADER_TRAITS
    ):
        return True
    low, high = np.min(rows, axis=0), np.max(rows, axis=0)
    far = np.abs(values - (low + high) / 2) > _FAR_SPANS * (high - low)
    return len(rows) >= _ROWS_FOR_A_SPAN and len(set(values)) == len(values) and bool(far.all())


def by_name(names: Sequence[str], known: Sequence[str]) -> list[int] | None:
    """Where each known name stands, if each stands exactly once."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name_key(name), []).append(place)
    found = [places.get(name_key(name), []) for name in known]
    single = [each[0] for each in found if len(each) == 1]
    return single if len(set(single)) == len(known) else None


def order_notices(names: Sequence[str], known: Sequence[str], where: str) -> list[str]:
    """For columns that are taken by position. Refuses where known names stand elsewhere."""
    keys, known_keys = list(map(name_key, names)), list(map(name_key, known))
    for name, key, expected, its_key in zip(names, keys, known, known_keys, strict=False):
        if key != its_key and key in known_keys:
            absent = [known[at] for at, key in enumerate(known_keys) if key not in keys]
            lacks = f", and lacks {listed(absent)}" if absent else ""
            raise InputError(
                f"{where} has column {quoted(name)} where the calibration data had "
                f"{quoted(expected)}{lacks}. Name the columns {listed(known)}."
            )
    if not any(names) or keys == known_keys:
        return []
    had = f", for the calibration data's {listed(known, 3)}" if known else ""
    return [f"The columns are taken in the file's order: {listed(names, 3)}{had}."]
