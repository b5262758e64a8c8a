"""Text files as rows of cells, and cells as numbers, however a spreadsheet wrote them."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import webencodings

from onnx2mcu.data.column import quoted
from onnx2mcu.errors import InputError, require

HEAD_ROWS = 200
"""How many rows the form of a file is judged by."""

_DELIMITERS = ",;\t| "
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
_GAPS = {"nan", "-nan", "na", "n/a", "#n/a", "null", "none", "?"}
_INFINITIES = {"inf", "-inf", "+inf"}
_STAND_INS = {*_WORDS, *_GAPS, *_INFINITIES}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group}' ]\d{{3}})+([{mark}]\d*)?")
    for mark, group in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Stripped, and without the empty ones at the end."""

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def is_value(cell: str) -> bool:
    """A number, or a word that stands in the place of one."""
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _STAND_INS


def is_gap(cell: str) -> bool:
    return not cell or cell.lower() in _GAPS


@dataclass(frozen=True)
class TextFile:
    path: Path
    text: IO[str]
    lines: int
    delimiter: str

    def rows(self) -> Iterator[Row]:
        """Those that hold anything. Comment lines count as text, since a header may be one."""
        self.text.seek(0)
        for line, text in enumerate(self.text, 1):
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

    def plausibility(self) -> int:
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


@contextmanager
def open_text(path: Path) -> Iterator[TextFile]:
    """Read as a browser would. The numbers survive that in any code page, though names may not."""
    with path.open("rb") as file, tempfile.TemporaryFile("w+", encoding="utf-8") as text:
        chunks, _ = webencodings.iter_decode(iter(partial(file.read, 1 << 16), b""), "utf-8")
        for chunk in chunks:
            require(
                "\0" not in chunk,
                f"{path} is in no format that holds samples. Give an .npz or .npy file, CSV "
                "encoded as UTF-8, or a folder of .npy files, images or WAV files.",
            )
            text.write(chunk)
        text.seek(0)
        lines = sum(1 for _ in text)
        yield max((TextFile(path, text, lines, d) for d in _DELIMITERS), key=TextFile.plausibility)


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
