"""Tables, notices and progress bars. Text from a model is printed as text, never as markup."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnx2mcu.folder.manifest import WARNING
from onnx2mcu.progress import Progress
from onnx2mcu.text import printable

_PIPED_WIDTH = 200
_MOST_ROWS = 400


def _safe(line: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else printable(c) for c in line)


def say(line: str = "") -> None:
    print(_safe(line))


def complain(kind: str, message: str) -> None:
    sys.stdout.flush()
    print(f"{kind}: {_safe(message)}", file=sys.stderr)


def notices(messages: Iterable[str]) -> None:
    for message in messages:
        warns = message.startswith(WARNING)
        complain("warning" if warns else "note", message.removeprefix(WARNING))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: object) -> None:
    print(json.dumps(_plain(result), indent=1))


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A heading that starts with > is right-aligned. Empty columns are left out."""
    shown = [i for i in range(len(headings)) if any(row[i] for row in rows)]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in (headings[i] for i in shown):
        if heading.startswith(">"):
            grid.add_column(Text(printable(heading[1:])), justify="right", no_wrap=True)
        else:
            grid.add_column(heading, overflow="fold", max_width=60)
    for row in rows[:_MOST_ROWS]:
        grid.add_row(*(Text(printable(row[i])) for i in shown))
    if rows:
        Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH).print(grid)
    if len(rows) > _MOST_ROWS:
        say(f"... and {len(rows) - _MOST_ROWS:,} more rows, which --json lists.")


@contextmanager
def progress_bar(work: str) -> Iterator[Progress]:
    """On standard error, if that is a terminal. `work` has a clock, and its current task a bar."""
    console = Console(stderr=True)
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        bar.add_task(work, total=None)
        line = bar.add_task("", visible=False)

        def report(task: str, done: int, total: int) -> None:
            bar.update(line, description=task, completed=done, total=total, visible=done < total)

        yield report
