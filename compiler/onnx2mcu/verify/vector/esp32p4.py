"""Assembler macros for the ESP32-P4's vector unit (PIE).

The hardware loop and SAR are left out, since they are not safe on every chip.

Each macro has the mnemonic, operands and size of the real instruction. It emits a record that
tells runtime_c/emulator/esp32p4/ what to do, and one word: the record's address plus 0x1b. Records
are aligned to 32 bytes, and every word that ends in those five bits is illegal in RV32.

An instruction is up to three steps: an operation, a memory access, and an advance of the pointer.
The operands' names say what they are for:

    qu          the vector register that is loaded or stored
    rp          the pointer; rs or the immediate `step` is added to it afterwards
    qz, qw      the operation's vector results
    qx, qy      its vector sources
    rd, rx, ry  its scalar result and sources
    lane        a small immediate
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from onnx2mcu.verify.vector.macros import Macro, steps

# The byte fields of a record, in the order of `struct instruction`.
FIELDS = ["qu", "qz", "qw", "qx", "qy", "rp", "rs", "rd", "rx", "ry", "lane"]
REACHABLE = "s0 s1 a0 a1 a2 a3 a4 a5 s8 s9 s10 s11 t3 t4 t5 t6"
"""x8 to x15 and x24 to x31: the vector instructions have four bits for a scalar register."""
KINDS = "s8", "s16"


@dataclass(frozen=True)
class P4Form:
    operands: str = ""
    operation: str = ""
    access: str = ""
    step: int | range = 0  # The pointer's fixed advance, or the range of the `step` operand.
    lane: int | range = 0  # Likewise for `lane`.
    writes: str = "qu qz qw"  # The vector operands that are written, unless it stores.


def by_immediate(name: str, form: P4Form, step: range) -> tuple[str, P4Form]:
    return f"{name}.ip", replace(form, operands=f"{form.operands} step", step=step)


def by_register(name: str, form: P4Form) -> tuple[str, P4Form]:
    return f"{name}.xp", replace(form, operands=f"{form.operands} rs")


def by_either(name: str, form: P4Form, step: range) -> list[tuple[str, P4Form]]:
    return [by_immediate(name, form, step), by_register(name, form)]


def loading(form: P4Form, first: str, step: int | range = 0) -> P4Form:
    """`form` with a load, whose operands come first."""
    return replace(form, operands=f"{first} {form.operands}", access="load_q", step=step)


def memory_forms() -> Iterator[tuple[str, P4Form]]:
    wide, half = steps(16, 8), steps(8, 8)
    yield from by_either("vld.128", P4Form("qu rp", access="load_q"), wide)
    yield from by_either("vst.128", P4Form("qu rp", access="store_q"), wide)
    yield from by_either("ld.128.usar", P4Form("qu rp", access="load_q_and_offset"), wide)
    for lane, letter in enumerate("lh"):
        form = P4Form("qu rp", access="store_half", lane=lane)
        yield from by_either(f"vst.{letter}.64", form, half)
    for size in 1, 2, 4:
        form = P4Form("qu rp", access="load_broadcast", lane=size)
        yield by_immediate(f"vldbc.{8 * size}", form, steps(size, 8))
    yield by_register("vldbc.8", P4Form("qu rp", access="load_broadcast", lane=1))
    yield from by_either("vldext.s8", P4Form("qu qz rp", access="load_widened"), steps(16, 4))
    for kind in KINDS:
        yield from by_either(f"ldqa.{kind}.128", P4Form("rp", access=f"load_lanes_{kind}"), wide)
    for lane, part in enumerate(("l.l", "l.h", "h.l", "h.h")):
        for prefix, access in ("ld", "load_qacc"), ("st", "store_qacc"):
            form = P4Form("rp", access=access, lane=lane)
            yield by_immediate(f"{prefix}.qacc.{part}.128", form, wide)
    yield by_immediate("ld.xacc", P4Form("rp", access="load_xacc"), half)
    yield by_immediate("st.s.xacc", P4Form("rp", access="store_xacc"), half)


def accumulator_forms() -> Iterator[tuple[str, P4Form]]:
    for kind, lanes in zip(KINDS, (16, 8), strict=True):
        for target in "qacc", "xacc":
            name, form = f"vmulas.{kind}.{target}", P4Form("qx qy", f"vmulas_{target}_{kind}")
            yield name, form
            yield f"{name}.ld.ip", loading(form, "qu rp step", steps(16, 4))
            if target == "qacc":
                yield f"{name}.ld.xp", loading(form, "qu rp rs")
        form = P4Form("qx qy lane", f"vsmulas_{kind}", lane=range(lanes))
        yield f"vsmulas.{kind}.qacc", form
        yield f"vsmulas.{kind}.qacc.ld.incp", loading(form, "qu rp", 16)
        saturating = range(1, 2)
        yield f"srcmb.{kind}.qacc", P4Form("qz rx lane", f"srcmb_{kind}", lane=saturating)
        yield f"srcmb.{kind}.q.qacc", P4Form("qz qx lane", f"srcmb_q_{kind}", lane=saturating)
        yield f"mov.{kind}.qacc", P4Form("qx", f"set_lanes_{kind}")
    yield "srs.s.xacc", P4Form("rd rx", "srs")
    yield "zero.qacc", P4Form("", "zero_qacc")
    yield "zero.xacc", P4Form("", "zero_xacc")


def lane_forms() -> Iterator[tuple[str, P4Form]]:
    names = ["vadd", "vsub", "vmax", "vmin", "vcmp.eq", "vcmp.gt", "vcmp.lt"]
    names = [f"{name}.{kind}" for name in names for kind in KINDS]
    for name in [*names, "vadd.s32", "vcmp.lt.s32", "andq", "orq", "xorq"]:
        form = P4Form("qz qx qy", name.replace(".", "_"))
        yield name, form
        if name in ("vadd.s8", "vadd.s16", "vmax.s8"):
            yield f"{name}.ld.incp", loading(form, "qu rp", 16)
    yield "vsat.s32", P4Form("qz qx rx ry", "vsat_s32")
    for kind in KINDS:
        yield f"vrelu.{kind}", P4Form("qx rx ry", f"vrelu_{kind}", writes="qx")
        for name in "max", "min":
            yield f"{name}.{kind}.a", P4Form("qx rd", f"{name}_{kind}")


def moving_forms() -> Iterator[tuple[str, P4Form]]:
    yield "zero.q", P4Form("qz", "zero_q")
    yield "movi.32.a", P4Form("qx rd lane", "lane_to_scalar", lane=range(4))
    yield "movi.32.q", P4Form("qz rx lane", "scalar_to_lane", lane=range(4))
    yield "vext.s8", P4Form("qz qw qx", "widen")
    for name, sizes in ("zip", (1, 2, 4)), ("unzip", (1, 2)):
        for size in sizes:
            yield f"v{name}.{8 * size}", P4Form("qx qy", name, lane=size, writes="qx qy")
    yield "src.q", P4Form("qz qx qy", "realign")
    yield "src.q.qup", P4Form("qz qx qy", "realign_and_advance", writes="qz qx")
    in_place = P4Form("qx qy", "realign_in_place", writes="qu qx")
    yield "src.q.ld.ip", loading(in_place, "qu rp step", steps(16, 8))
    yield "slcxxp.2q", P4Form("qy qx rp rs", "pair_left", writes="qx qy")
    for name in "cfg", "sar.bytes", "xacc.l":
        yield f"movx.r.{name}", P4Form("rd", f"read_{name.replace('.', '_')}")
    for name in "cfg", "sar.bytes", "xacc.l", "xacc.h":
        yield f"movx.w.{name}", P4Form("rx", f"write_{name.replace('.', '_')}")


def _macro(name: str, form: P4Form) -> list[str]:
    macro = Macro(name, form.operands)
    macro.immediates({"step": form.step, "lane": form.lane})
    macro.registers(".Lesp32p4", {"q": "q0-q7", "r": "x8-x15, x24-x31"})
    macro.distinct(form.writes)
    stores = form.access.startswith("store")
    reads = macro.register_set("qx qy qu" if stores else "qx qy")
    loads = macro.register_set("" if stores else "qu" if form.operation else "qu qz")
    functions = [f"esp32p4_{part}" if part else "0" for part in (form.operation, form.access)]
    fields = (macro.values.get(field, "0") for field in FIELDS)
    # The labels are numbers, because clang counts macros anew in each piece of inline assembly.
    return macro.closed(
        [
            '.pushsection .rodata.esp32p4_names, "a"',
            f'9001: .asciz "{name}"',
            '.section .rodata.esp32p4, "a"',
            ".balign 32",
            f"9002: .long 9001b, {', '.join(functions)}, {macro.values['step']}",
            f".byte {', '.join(fields)}, {reads}, {loads}",
            ".balign 32",
            ".popsection",
            ".4byte 9002b + 0x1b",
        ]
    )


@cache
def macros() -> str:
    """The text to assemble in front of a program."""
    lines = [f".set .Lesp32p4_q_q{number}, {number}" for number in range(8)]
    numbered = zip(REACHABLE.split(), (*range(8, 16), *range(24, 32)), strict=True)
    lines += [f".set .Lesp32p4_r_{name}, {number}" for name, number in numbered]
    for name, form in (*memory_forms(), *accumulator_forms(), *lane_forms(), *moving_forms()):
        lines += _macro(f"esp.{name}", form)
    return "\n".join([*lines, ""])
