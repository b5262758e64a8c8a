"""The two scalar cores with their vector units added."""

from collections.abc import Sequence
from pathlib import Path

from onnx2mcu.verify.cores import Rv32imc
from onnx2mcu.verify.machine import SUPPORT
from onnx2mcu.verify.tools import tool
from onnx2mcu.verify.vector import esp32p4, esp32s3
from onnx2mcu.verify.xtensa import Xtensa


class Esp32s3(Xtensa):
    name = "esp32s3"
    start_flags = ("-DESP32S3",)

    def macros(self) -> str:
        return esp32s3.macros()

    @classmethod
    def _compile_support(cls, folder: Path) -> None:
        super()._compile_support(folder)
        unit = SUPPORT / "esp32s3" / "unit.c"
        tool(*cls.gcc, "-O2", "-mlongcalls", "-c", unit, "-o", folder / "unit.o")


class Esp32p4(Rv32imc):
    name = "esp32p4"
    _arch = ("-march=rv32imafc", "-mabi=ilp32f")
    gcc = (*Rv32imc.gcc, *_arch)
    clang_target = (*Rv32imc.clang_target, *_arch)
    link_flags = (*Rv32imc.link_flags, "-Wl,--wrap=main,--wrap=onnx2mcu_meter_instructions")
    alone_flags = ("-Wl,--unresolved-symbols=ignore-all",)  # The records name the handler's steps.
    qemu = "qemu-system-riscv32 -M virt -cpu rv32,d=off -bios none"

    def compile(self, source: Path, output: Path, flags: Sequence[str] = ()) -> None:
        macros = output.with_name("esp32p4-macros.s")
        macros.write_text(esp32p4.macros())
        reading = [f"-Wa,{macros}"]
        if self.compiler == "clang":  # Its assembler takes no second file.
            header = macros.with_suffix(".h")
            header.write_text(f'__asm__(".include \\"{macros.name}\\"");\n')
            reading = ["-include", str(header), f"-I{macros.parent}"]
        super().compile(source, output, ["-D__riscv_xespv", *reading, *flags])

    @classmethod
    def _compile_support(cls, folder: Path) -> None:
        super()._compile_support(folder)
        tool(*cls.gcc, "-O2", "-c", SUPPORT / "esp32p4" / "unit.c", "-o", folder / "unit.o")
