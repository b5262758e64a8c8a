"""How to build a program for a machine and start it; and the host, the simplest machine."""

import os
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx2mcu.errors import ToolError
from onnx2mcu.resources import RUNTIME_C
from onnx2mcu.verify.tools import require_programs, tool

SUPPORT = RUNTIME_C / "emulator"


@dataclass(frozen=True)
class BuildOptions:
    flags: tuple[str, ...] = ()
    """For the C compiler. They follow the default -O2, so -Os or -O0 here wins."""
    compiler: str | None = None
    """gcc or clang for an emulated core, or any command on the host. None takes the usual one."""


DEFAULT_BUILD = BuildOptions()


class Machine(ABC):
    """Programs can use runtime_c/emulator/onnx2mcu_meter.h."""

    name: str
    compiler: str

    def __init__(self, options: BuildOptions) -> None:
        self.flags = ["-O2", f"-I{SUPPORT}", *options.flags]

    @abstractmethod
    def require_tools(self) -> None:
        """Raises a ToolError with the command that installs what is missing."""

    @abstractmethod
    def compile(self, source: Path, output: Path, flags: Sequence[str] = ()) -> None:
        """Makes an object file."""

    @abstractmethod
    def link(self, objects: Sequence[Path], program: Path) -> None:
        """May write other files beside `program`."""

    @abstractmethod
    def command(self, program: Path) -> list[str]:
        """What runs `program`, from the folder that holds it."""


class Host(Machine):
    name = "host"

    def __init__(self, options: BuildOptions = DEFAULT_BUILD) -> None:
        super().__init__(options)
        if any(flag.startswith("-fsanitize=") for flag in self.flags):
            self.flags.append("-fno-sanitize-recover=all")  # Else a finding would go unseen.
        self._chosen = options.compiler or os.environ.get("CC", "").strip()
        usual = next(filter(shutil.which, ("gcc", "cc", "clang")), "gcc")
        self.compiler = self._chosen or usual
        self._cc = [self.compiler] if shutil.which(self.compiler) else shlex.split(self.compiler)

    def require_tools(self) -> None:
        if self._chosen and not shutil.which(self._cc[0]):
            raise ToolError(
                f"The C compiler {self._cc[0]} was not found. Correct or unset CC; "
                "to install gcc: sudo apt install build-essential"
            )
        require_programs({self._cc[0]: "build-essential"})

    def compile(self, source: Path, output: Path, flags: Sequence[str] = ()) -> None:
        tool(*self._cc, "-std=c99", *self.flags, *flags, "-c", source, "-o", output)

    def link(self, objects: Sequence[Path], program: Path) -> None:
        tool(*self._cc, *self.flags, SUPPORT / "host.c", *objects, "-lm", "-o", program)

    def command(self, program: Path) -> list[str]:
        return [str(program)]

    def build_library(self, source: Path, library: Path) -> None:
        """One that another program loads while it runs."""
        self.require_tools()
        tool(*self._cc, *self.flags, "-shared", "-fPIC", source, "-o", library)
