"""The ESP32's core, without Espressif's toolchain.

Upstream clang compiles, with the windowed ABI. The ESP8266's linker and libraries do the rest;
they use the call0 ABI, so calls to them go through generated bridges.
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from onnx2mcu.resources import render
from onnx2mcu.verify.cores import CLANG, SPLIT_SECTIONS, Core, library_headers
from onnx2mcu.verify.machine import SUPPORT
from onnx2mcu.verify.tools import ToolFailed, tool

_GCC = "xtensa-lx106-elf-gcc"
_LINKER = ("xtensa-lx106-elf-ld", "--no-relax", "--no-warn-rwx-segments", "-z", "noexecstack")
# clang 22 rejects -mcpu=esp32 for C, so the features are listed one by one.
_FEATURES = "density loop mac16 mul16 mul32 mul32high div32 nsa minmax sext clamps bool fp"
_LITERAL = re.compile(rb"^\t\.literal (\.LCPI(\d+)_\d+), (.*)$", re.MULTILINE)
_LITERAL_IN_OWN_SECTION = rb'.pushsection .literal.\2, "ax"\n\1: .long \3\n.popsection'


class Xtensa(Core):
    name = "xtensa"
    compilers = ("clang",)
    gcc = (_GCC,)
    packages = "gcc-xtensa-lx106 picolibc-xtensa-lx106-elf"
    qemu = "qemu-system-xtensa -M sim -cpu de233_fpu"
    qemu_package = "qemu-system-misc"
    shift = 6
    load = "-device loader,file={},cpu-num=0"
    start_flags: ClassVar[tuple[str, ...]] = ()

    def macros(self) -> str:
        """Assembler macros for instructions that clang does not know."""
        return ""

    def compile(self, source: Path, output: Path, flags: Sequence[str] = ()) -> None:
        windowed = [*_features("windowed"), "-D__XTENSA_WINDOWED_ABI__"]
        _clang(source, output, [*windowed, *self.flags, *flags], self.macros())

    def link(self, objects: Sequence[Path], program: Path) -> None:
        folder = program.parent
        support = self._support_objects(folder)
        # A vector unit's functions are only named by records, for its trap handler to call.
        callable_support = [file for file in support if file.name != "unit.o"]
        call0 = _symbols(callable_support, "TW") | _library_functions()
        defined = _symbols(objects, "TWDBRVC")
        imported = sorted(call0 & _symbols(objects, "U") - defined)
        # The program's own versions of library functions are renamed too, because the library
        # must not call windowed code. xtensa.ld knows the copies by their suffix.
        renames = [f"--redefine-sym={n}={n}.windowed" for n in [*imported, *call0 & defined]]
        copies = [folder / f"{index}.user.o" for index in range(len(objects))]
        for original, copy in zip(objects, copies, strict=True):
            tool(self.binutil("objcopy"), *renames, original, copy)
        (folder / "bridges.s").write_text(render("verify/call0_bridges.s.j2", names=imported))
        _clang(folder / "bridges.s", folder / "bridges.o", [])
        inputs = [*support, folder / "bridges.o", *copies]
        _link("xtensa.ld", inputs, program)

    def _link_alone(self, objects: Sequence[Path], entry: str, program: Path) -> None:
        inputs = [*objects, *self._support_objects(program.parent)]
        _link("alone.ld", inputs, program, "--gc-sections", "-e", entry, "--noinhibit-exec")

    @classmethod
    def _compile_support(cls, folder: Path) -> None:
        tool(_GCC, "-O2", "-mlongcalls", "-c", SUPPORT / "runtime.c", "-o", folder / "runtime.o")
        _clang(SUPPORT / "builtins-xtensa.c", folder / "builtins.o", ["-O2"])
        _clang(SUPPORT / "start-xtensa.S", folder / "start.o", cls.start_flags)


def _link(script: str, objects: Sequence[Path], program: Path, *flags: str) -> None:
    tool(
        *_LINKER, "-T", SUPPORT / script, *flags, *objects, "-(", *_libraries(), "-)", "-o", program
    )


def _features(names: str) -> list[str]:
    return [
        w for name in names.split() for w in ("-Xclang", "-target-feature", "-Xclang", f"+{name}")
    ]


def _clang(source: Path, output: Path, flags: Sequence[str], macros: str = "") -> None:
    """Compiles by way of assembly text, to give each function's literals a section.

    The linker then resolves every L32R. LLVM 22 does it wrong, sometimes silently.
    """
    clang = [CLANG, "--target=xtensa", "-Qunused-arguments"]
    if source.suffix == ".c":
        text = output.with_suffix(".s")
        options = ["-fomit-frame-pointer", *SPLIT_SECTIONS, *_features(_FEATURES)]
        if macros:
            options.append("-fno-integrated-as")  # Passes inline assembly on without parsing it.
        _to_text(*clang, *library_headers(Xtensa.gcc), *options, *flags, "-S", source, "-o", text)
        text.write_bytes(_LITERAL.sub(_LITERAL_IN_OWN_SECTION, text.read_bytes()))
        source, flags = text, []
    if macros:
        text = output.with_suffix(".all" + source.suffix)
        text.write_bytes(macros.encode() + source.read_bytes())
        source = text
    cpu = ["-Xclangas", "-target-cpu", "-Xclangas", "esp32"]
    tool(*clang, *cpu, *flags, "-c", source, "-o", output)


def _to_text(*command: str | Path) -> None:
    try:
        tool(*command)
    except ToolFailed as error:
        if not error.is_crash:
            raise
        # LLVM 22 cannot select the offsets that strength reduction makes for some loops.
        tool(*command, "-mllvm", "-disable-lsr")


@cache
def _libraries() -> tuple[Path, ...]:
    questions = ("-print-file-name=libc.a", "-print-libgcc-file-name")
    return tuple(Path(tool(_GCC, question).strip()) for question in questions)


@cache
def _library_functions() -> set[str]:
    return _symbols(_libraries(), "TW")


def _symbols(files: Sequence[Path], kinds: str) -> set[str]:
    """The global symbols of `files` whose nm type letter is among `kinds`."""
    rows = map(str.split, tool("xtensa-lx106-elf-nm", "-gP", "--quiet", *files).splitlines())
    return {row[0] for row in rows if len(row) > 1 and row[1] in kinds}
