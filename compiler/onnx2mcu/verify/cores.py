"""Emulated cores, and the two of them that have a GNU toolchain."""

import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

from onnx2mcu.errors import require
from onnx2mcu.verify.machine import DEFAULT_BUILD, SUPPORT, BuildOptions, Machine
from onnx2mcu.verify.tools import ToolFailed, missing, require_programs, tool

CLANG = "clang-22"
"""The first release whose Xtensa back end is enough."""

SPLIT_SECTIONS = ("-ffunction-sections", "-fdata-sections")


class Footprint(NamedTuple):
    flash: int
    static_ram: int


class Core(Machine):
    """Under QEMU's -icount, its counts of instructions are exact and repeat."""

    compilers: ClassVar[tuple[str, ...]]
    """The usual one first."""
    gcc: ClassVar[tuple[str, ...]]
    packages: ClassVar[str]
    """The Debian packages of `gcc` and its C library."""
    qemu: ClassVar[str]
    qemu_package: ClassVar[str]
    shift: ClassVar[int]
    """An instruction lasts 2**shift ns. runtime.c relies on the value."""
    load: ClassVar[str] = "-kernel {}"

    def __init__(self, options: BuildOptions = DEFAULT_BUILD) -> None:
        super().__init__(options)
        self.compiler = options.compiler or self.compilers[0]
        require(
            self.compiler in self.compilers,
            f"Code for {self.name} is built with {' or '.join(self.compilers)}, "
            f"not {self.compiler}.",
        )

    @property
    def clang(self) -> str:
        return CLANG

    def require_tools(self) -> None:
        programs = {self.gcc[0]: self.packages, self.qemu.split()[0]: self.qemu_package}
        require_programs(programs | ({self.clang: CLANG} if self.compiler == "clang" else {}))
        try:
            library_headers(self.gcc)
        except ToolFailed as error:
            raise missing(f"the C library of {self.gcc[0]}", self.packages) from error

    def command(self, program: Path) -> list[str]:
        return (
            f"{self.qemu} {self.load.format(program.name)} -icount shift={self.shift},sleep=off "
            "-semihosting -display none -serial none -monitor none -nic none"
        ).split()

    def binutil(self, name: str) -> str:
        return self.gcc[0].removesuffix("gcc") + name

    def footprint(self, objects: Sequence[Path], entry: str, program: Path) -> Footprint:
        """What the function `entry` takes, with all that it needs from the libraries."""
        self._link_alone(objects, entry, program)
        sizes = tool(self.binutil("size"), program).splitlines()[1].split()
        constant, data, zeroed = map(int, sizes[:3])
        return Footprint(constant + data, data + zeroed)

    @abstractmethod
    def _link_alone(self, objects: Sequence[Path], entry: str, program: Path) -> None: ...

    @classmethod
    @abstractmethod
    def _compile_support(cls, folder: Path) -> None:
        """Writes the object files that every program needs."""

    def _support_objects(self, folder: Path) -> list[Path]:
        objects = _compiled_support(type(self))
        for name, content in objects.items():
            (folder / name).write_bytes(content)
        return [folder / name for name in objects]


@cache
def _compiled_support(core: type[Core]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        core._compile_support(Path(folder))
        return {file.name: file.read_bytes() for file in sorted(Path(folder).glob("*.o"))}


@cache
def library_headers(gcc: tuple[str, ...]) -> tuple[str, ...]:
    """The flags that make clang use the C library of `gcc`."""
    needed = tool(*gcc, "-M", "-include", "math.h", "-xc", "-").split()
    header = next(Path(word) for word in needed if word.endswith("/math.h"))
    return ("-nostdlibinc", f"-isystem{header.parent}")


class _GnuCore(Core):
    """GCC always links; clang can stand in for it as the compiler."""

    compilers = ("gcc", "clang")
    clang_target: ClassVar[tuple[str, ...]]
    link_flags: ClassVar[tuple[str, ...]]
    alone_flags: ClassVar[tuple[str, ...]] = ()

    @property
    def clang(self) -> str:
        return next(filter(shutil.which, (CLANG, "clang")), CLANG)

    def compile(self, source: Path, output: Path, flags: Sequence[str] = ()) -> None:
        compiler = self.gcc
        if self.compiler == "clang":
            compiler = (self.clang, *self.clang_target, *library_headers(self.gcc))
        tool(*compiler, *SPLIT_SECTIONS, *self.flags, *flags, "-c", source, "-o", output)

    def link(self, objects: Sequence[Path], program: Path) -> None:
        support = self._support_objects(program.parent)
        tool(*self.gcc, *self.link_flags, *objects, *support, "-lm", "-o", program)

    def _link_alone(self, objects: Sequence[Path], entry: str, program: Path) -> None:
        alone = ["-nostartfiles", f"-T{SUPPORT / 'alone.ld'}", f"-Wl,--gc-sections,-e,{entry}"]
        tool(*self.gcc, *alone, *self.alone_flags, *objects, "-lm", "-o", program)

    @classmethod
    def _compile_support(cls, folder: Path) -> None:
        tool(*cls.gcc, "-O2", "-c", SUPPORT / "runtime.c", "-o", folder / "runtime.o")


class Rv32imc(_GnuCore):
    name = "rv32imc"
    _arch = ("-march=rv32imc", "-mabi=ilp32")
    # The release build of picolibc copies by words, as a chip's library does.
    gcc: ClassVar[tuple[str, ...]] = (
        "riscv64-unknown-elf-gcc",
        *_arch,
        "--specs=picolibc.specs",
        "--picolibc-buildtype=release",
    )
    clang_target: ClassVar[tuple[str, ...]] = ("--target=riscv32-unknown-elf", *_arch)
    link_flags: ClassVar[tuple[str, ...]] = (
        "--crt0=hosted",
        "-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=32M",
        "-Wl,--defsym=__ram=0x82000000,--defsym=__ram_size=32M,--defsym=__stack_size=1M",
    )
    packages = "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf"
    qemu = "qemu-system-riscv32 -M virt -cpu rv32,f=off,d=off -bios none"
    qemu_package = "qemu-system-misc"
    shift = 0


class CortexM4(_GnuCore):
    name = "cortex-m4"
    _arch = ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")
    gcc = ("arm-none-eabi-gcc", *_arch)
    clang_target = ("--target=thumbv7em-none-eabihf", *_arch, "-fshort-enums")
    link_flags = (
        "--specs=nosys.specs",
        "-nostartfiles",
        f"-T{SUPPORT / 'cortex-m4.ld'}",
        "-Wl,--gc-sections",
    )
    packages = "gcc-arm-none-eabi libnewlib-arm-none-eabi"
    qemu = "qemu-system-arm -M mps2-an386"
    qemu_package = "qemu-system-arm"
    shift = 7
