"""Text files as rows of cells, and cells as numbers, however a spreadsheet wrote them."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from onnx2mcu.data.column import quoted
from onnx2mcu.errors import InputError, require

HEAD_ROWS = 200
"""How many rows the form of a file is judged by."""

_DELIMITERS = ",;\t| "
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PLAIN = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{ZERO WIDTH SPACE}": None,
        "\N{ZERO WIDTH NO-BREAK SPACE}": None,
        "\x1a": None,  # DOS ends a file with it.
    }
)
_NUMBER = re.compile(r"[-+]?(\d+([.,' ]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORDS = {"true": "1", "false": "0"}
_GAPS = {"nan", "-nan", "inf", "-inf", "+inf", "na", "n/a", "#n/a", "null", "none", "?"}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group}' ]\d{{3}})+([{mark}]\d*)?")
    for mark, group in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Stripped, and without the empty ones at the end."""


def is_value(cell: str) -> bool:
    """A number, or a word that stands in the place of one."""
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _WORDS or cell.lower() in _GAPS


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    delimiter: str

    @staticmethod
    def open(path: Path) -> "TextFile":
        encoding = _encoding(path)
        return max((TextFile(path, encoding, d) for d in _DELIMITERS), key=TextFile._plausibility)

    def rows(self) -> Iterator[Row]:
        """Those that hold anything. Comment lines count as text, since a header may be one."""
        # Only numbers matter, so a name in another encoding may be garbled.
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for line, text in enumerate(file, 1):
                cells = self._split(text.translate(_PLAIN).rstrip("\n"))
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)

    def _split(self, text: str) -> list[str]:
        if self.delimiter == " ":
            return text.split()
        try:
            cells = next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:  # A long line that this delimiter does not split.
            return [text]
        return [cell.strip() for cell in cells]

    def _plausibility(self) -> int:
        """How much of the file's start this delimiter turns into numbers."""
        rows = [row.cells[:HEAD_ROWS] for row in islice(self.rows(), HEAD_ROWS)]
        counts = [(sum(map(is_value, cells)), sum(map(bool, cells))) for cells in rows]
        return sum(1000 * values // filled for values, filled in counts if values)

    def decimal_mark(self, rows: Iterable[Row]) -> str:
        """Point or comma: the first number that can be read in only one way decides."""
        doubtful = None
        for row in rows:
            if not re.search("[.,]", "".join(row.cells)):
                continue
            for cell in row.cells:
                readings = {mark: number(cell, mark) for mark in ".,"}
                marks = [mark for mark, value in readings.items() if value is not None]
                if len(marks) == 1:
                    return marks[0]
                if marks and "," in cell:
                    doubtful = doubtful or (row.line, cell)
        if doubtful is None:
            return "."
        if self.delimiter == ";":
            return ","
        raise InputError(
            f"{self.path}, line {doubtful[0]}: the comma in {quoted(doubtful[1])} may mark "
            "decimals or thousands. Write numbers with a decimal point and no other separator."
        )


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > 0.9 * len(high_bytes) and start.count(0) < 0.6 * len(start):
            return encoding
    require(
        b"\0" not in start,
        f"{path} is in no format that holds samples. Give an .npz, .npy or CSV file, or a "
        "folder of .npy files or images.",
    )
    return "utf-8"


def number(cell: str, mark: str) -> float | None:
    """The cell's value, given the decimal mark. None if it has none."""
    if not _NUMBER.fullmatch(cell):
        return float(_WORDS[cell.lower()]) if cell.lower() in _WORDS else None
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^-\d{mark}]", "", cell)
    elif mark == "," and "." in cell:
        return None
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return None


def numbers(cells: Sequence[str], mark: str) -> list[float | None]:
    if mark == "." and re.fullmatch(r"[-+.\deE]*", "".join(cells)):
        try:
            return list(map(float, cells))  # The usual case, many times faster.
        except ValueError:
            pass
    return [number(cell, mark) for cell in cells]
