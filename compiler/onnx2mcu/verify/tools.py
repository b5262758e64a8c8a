"""Finds and runs compilers, linkers and emulators."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from onnx2mcu.errors import ToolError
from onnx2mcu.text import printable

_CRASH_SIGNS = ("error in backend", "internal compiler error", "PLEASE submit a bug report")


class ToolFailed(ToolError):
    def __init__(self, tool: str, diagnostics: str) -> None:
        lines = diagnostics.strip().splitlines() or ["it gave no reason"]
        telling = ("error", "undefined", "multiple definition")
        cause = next((line for line in lines if any(w in line.lower() for w in telling)), lines[-1])
        self.is_crash = any(sign in diagnostics for sign in _CRASH_SIGNS)
        advice = ". That is a fault of the compiler: try --cflags=-O1." * self.is_crash
        super().__init__(f"{Path(tool).name} failed: {printable(cause.strip()[-200:])}{advice}")
        self.add_note(diagnostics[:4000])


def tool(*command: str | Path) -> str:
    """Runs a build tool, and returns what it printed."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise ToolError(f"{command[0]} cannot be started: {error.strerror}.") from error
    if done.returncode:
        raise ToolFailed(str(command[0]), done.stderr)
    return done.stdout


def missing(what: str, packages: str) -> ToolError:
    system = "" if sys.platform == "linux" else " on Debian or Ubuntu"
    return ToolError(f"Missing: {what}. To install{system}: sudo apt install {packages}")


def require_programs(packages: Mapping[str, str]) -> None:
    """Takes each program with the Debian packages that bring it, and names all that are absent."""
    absent = {name: package for name, package in packages.items() if not shutil.which(name)}
    if absent:
        raise missing(", ".join(absent), " ".join(dict.fromkeys(absent.values())))
