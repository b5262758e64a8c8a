"""Assembler macros for what the ESP32-S3 adds to the ESP32: the vector unit (PIE), SALT and SALTU.

Each macro has the mnemonic, operands and size of the real instruction. It emits an illegal
instruction of that size, and a record in the section .esp32s3 that tells the handler what to do.

An instruction is up to four steps, which this table names and runtime_c/emulator/esp32s3/
implements: a store, an operation, a load, and an advance of the pointer.
The operands' names say what they are for:

    qu, qv      the vector register that is loaded, or stored
    as          the pointer; ad or the immediate `step` is added to it afterwards
    qz, qx, qy  the operation's vector result and sources
    q0, q1      a pair that is read together; the result replaces q0, or both
    au, ax, ay  the operation's scalar result and sources
    lane        a small immediate
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from onnx2mcu.verify.vector.macros import Macro, steps

# Bits 0 to 7 of a set of registers are q0 to q7.
ACCX, QACC_L, QACC_H = 1 << 8, 1 << 9, 1 << 10
QACC = QACC_L | QACC_H

# The byte fields of a record, in the order of `struct instruction`.
FIELDS = ["qu", "qv", "as", "ad", "qz", "qx", "qy", "q0", "q1", "au", "ax", "ay", "lane"]
NO_REGISTER = 16  # For `as` and `ad`: there is no such operand.


@dataclass(frozen=True)
class S3Form:
    operands: str = ""
    operation: str = ""
    load: str = ""
    store: str = ""
    size: int = 3
    step: int | range = 0  # The pointer's fixed advance, or the range of the `step` operand.
    lane: int | range = 0  # Likewise for `lane`.
    writes: str = "qu qz"  # The vector operands that are written.
    shifts_pair: bool = False  # Also realigns q0, as `.qup` does.
    # For counting stalls: the accumulators that it needs early, and what it finishes late.
    needs: int = 0
    finishes: int = 0
    late: str = "qu"


def advancing(name: str, form: S3Form, step: range) -> Iterator[tuple[str, S3Form]]:
    """`name.ip` and `name.xp`, which advance the pointer by an immediate and by a register."""
    yield f"{name}.ip", replace(form, operands=f"{form.operands} step", step=step)
    yield f"{name}.xp", replace(form, operands=f"{form.operands} ad")


def fused(form: S3Form, first: str, **changes: Any) -> S3Form:
    """`form` with a memory access, whose operands come first."""
    return replace(replace(form, operands=f"{first} {form.operands}", size=4), **changes)


def memory_forms() -> Iterator[tuple[str, S3Form]]:
    yield from advancing("ee.vld.128", S3Form("qu as", load="q"), steps(16, 8))
    yield from advancing("ee.vst.128", S3Form("qv as", store="q"), steps(16, 8))
    yield from advancing("ee.ld.128.usar", S3Form("qu as", load="q_and_offset"), steps(16, 8))
    for half in "lh":
        yield from advancing(f"ee.vld.{half}.64", S3Form("qu as", load=f"q_{half}"), steps(8, 8))
        yield from advancing(f"ee.vst.{half}.64", S3Form("qv as", store=f"q_{half}"), steps(8, 8))
    for bits, step in (8, range(128)), (16, range(0, 256, 2)), (32, steps(4, 8)):
        broadcast = S3Form("qu as", load=f"broadcast_{bits}")
        yield f"ee.vldbc.{bits}", broadcast
        yield from advancing(f"ee.vldbc.{bits}", broadcast, step)
    yield "ld.qr", S3Form("qu ax step", load="q_at_offset", step=steps(16, 4))
    yield "st.qr", S3Form("qv ax step", store="q_at_offset", step=steps(16, 4))

    for kind in "s8", "s16", "u8", "u16":
        widen = S3Form("as", load=f"widened_{kind}", finishes=QACC)
        yield from advancing(f"ee.ldqa.{kind}.128", widen, steps(16, 8))
    for half, register in ("l", QACC_L), ("h", QACC_H):
        for part, unit in ("l.128", 16), ("h.32", 4):
            name = f"qacc_{half}.{part}"
            form = S3Form("as step", step=steps(unit, 8), needs=register)
            access = name.replace(".", "_")
            yield f"ee.ld.{name}.ip", replace(form, load=access, finishes=register)
            yield f"ee.st.{name}.ip", replace(form, store=access)
    yield "ee.ld.accx.ip", S3Form("as step", load="accx", step=steps(8, 8), finishes=ACCX)
    yield "ee.st.accx.ip", S3Form("as step", store="accx", step=steps(8, 8), needs=ACCX)
    yield "ee.ld.ua_state.ip", S3Form("as step", load="ua_state", step=steps(16, 8))
    yield "ee.st.ua_state.ip", S3Form("as step", store="ua_state", step=steps(16, 8))


def lane_forms() -> Iterator[tuple[str, S3Form]]:
    signed = "s8", "s16", "s32"
    families = dict.fromkeys(("vadds", "vsubs", "vmax", "vmin"), signed)
    for family, kinds in {**families, "vmul": ("s8", "s16", "u8", "u16")}.items():
        for kind in kinds:
            name = f"ee.{family}.{kind}"
            form = S3Form(
                "qz qx qy", f"{family}_{kind}", late="qu qz" if family == "vmul" else "qu"
            )
            yield name, form
            yield f"{name}.ld.incp", fused(form, "qu as", load="q", step=16)
            yield f"{name}.st.incp", fused(form, "qv as", store="q", step=16)
    for test in "eq", "gt", "lt":
        for kind in signed:
            yield f"ee.vcmp.{test}.{kind}", S3Form("qz qx qy", f"vcmp_{test}_{kind}")
    for kind in "s8", "s16":
        yield f"ee.vrelu.{kind}", S3Form("q0 ax ay", f"vrelu_{kind}", writes="q0", late="q0")
        yield f"ee.vprelu.{kind}", S3Form("qz qx qy ay", f"vprelu_{kind}", late="qz")
    for name in "andq", "orq", "xorq":
        yield f"ee.{name}", S3Form("qz qx qy", name)
    yield "ee.notq", S3Form("qz qx", "notq")
    yield "ee.vsl.32", S3Form("qz qx", "vsl")
    yield "ee.vsr.32", S3Form("qz qx", "vsr")


def accumulator_forms() -> Iterator[tuple[str, S3Form]]:
    for kind in "s8", "s16", "u8", "u16":
        bits = int(kind[1:])
        for target, registers in ("accx", ACCX), ("qacc", QACC):
            name = f"ee.vmulas.{kind}.{target}"
            form = S3Form("qx qy", f"vmulas_{target}_{kind}", finishes=registers)
            yield name, form
            loading = {
                "ld.ip": fused(form, "qu as step", load="q", step=steps(16, 6)),
                "ld.xp": fused(form, "qu as ad", load="q"),
            }
            if target == "qacc":
                broadcast = {"load": f"broadcast_{bits}", "step": bits // 8, "size": 3}
                loading["ldbc.incp"] = fused(form, "qu as", **broadcast)
            for suffix, form in loading.items():
                yield f"{name}.{suffix}", form
                paired = replace(form, operands=f"{form.operands} q0 q1", writes="qu q0")
                yield f"{name}.{suffix}.qup", replace(paired, size=4, shifts_pair=True)
        yield f"ee.mov.{kind}.qacc", S3Form("qx", f"widen_{kind}")
    for kind, lanes in ("s8", 16), ("s16", 8):
        form = S3Form("qx qy lane", f"vsmulas_{kind}", lane=range(lanes), finishes=QACC)
        yield f"ee.vsmulas.{kind}.qacc", form
        yield f"ee.vsmulas.{kind}.qacc.ld.incp", fused(form, "qu as", load="q", step=16)
        yield (
            f"ee.srcmb.{kind}.qacc",
            S3Form("qz ax lane", f"srcmb_{kind}", lane=range(2), needs=QACC),
        )
    yield "ee.srs.accx", S3Form("au ax lane", "srs", lane=range(2), needs=ACCX)
    yield "ee.zero.accx", S3Form("", "zero_accx")
    yield "ee.zero.qacc", S3Form("", "zero_qacc")


def moving_forms() -> Iterator[tuple[str, S3Form]]:
    yield "mv.qr", S3Form("qz qx", "move")
    yield "ee.zero.q", S3Form("qz", "zero_q")
    yield "ee.movi.32.a", S3Form("qx au lane", "lane_to_scalar", lane=range(4))
    yield "ee.movi.32.q", S3Form("qz ax lane", "scalar_to_lane", lane=range(4))
    for bits in 8, 16, 32:
        yield f"ee.vzip.{bits}", S3Form("q0 q1", f"zip_{bits}", writes="q0 q1")
        yield f"ee.vunzip.{bits}", S3Form("q0 q1", f"unzip_{bits}", writes="q0 q1")

    yield "ee.src.q", S3Form("qz q0 q1", "realign")
    yield "ee.src.q.qup", S3Form("qz q0 q1", "realign_and_advance", writes="qz q0")
    form = S3Form("q0 q1", load="q", writes="qu q0", shifts_pair=True)
    yield "ee.src.q.ld.ip", fused(form, "qu as step", step=steps(16, 8))
    yield "ee.src.q.ld.xp", fused(form, "qu as ad")
    yield "ee.srcq.128.st.incp", S3Form("q0 q1 as", store="realigned", step=16)
    for letter, way in ("l", "left"), ("r", "right"):
        form = S3Form("q1 q0 lane", f"pair_{way}", writes="q0 q1")
        yield f"ee.s{letter}ci.2q", replace(form, lane=range(16))
        yield (
            f"ee.s{letter}cxxp.2q",
            S3Form("q1 q0 as ad", f"pair_{way}_by_register", writes="q0 q1"),
        )

    user_registers = {"accx": 2, "qacc_h": 5, "qacc_l": 5, "ua_state": 4}
    for name, words in user_registers.items():
        needs = {"accx": ACCX, "qacc_h": QACC_H, "qacc_l": QACC_L}.get(name, 0)
        for word in range(words):
            yield f"rur.{name}_{word}", S3Form("au", f"read_{name}", lane=word, needs=needs)
            yield f"wur.{name}_{word}", S3Form("ax", f"write_{name}", lane=word)
    yield "rur.sar_byte", S3Form("au", "read_sar_byte")
    yield "wur.sar_byte", S3Form("ax", "write_sar_byte")
    yield "salt", S3Form("au ax ay", "salt")
    yield "saltu", S3Form("au ax ay", "saltu")


def _macro(name: str, form: S3Form) -> list[str]:
    macro = Macro(name, form.operands)
    macro.immediates({"step": form.step, "lane": form.lane})
    macro.registers(".Lesp32s3", {"q": "q0-q7", "a": "a0-a15"})
    macro.distinct(form.writes)
    values = dict.fromkeys(FIELDS, "0") | dict.fromkeys(("as", "ad"), str(NO_REGISTER))
    values |= macro.values
    parts = {"store_": form.store, "": form.operation, "load_": form.load}
    functions = [f"esp32s3_{prefix}{part}" if part else "0" for prefix, part in parts.items()]
    needs = macro.register_set("qv qx qy q0 q1", form.needs)
    return macro.closed(
        [
            '.pushsection .esp32s3, "aw"',
            f".long .Lesp32s3_site\\@, 0, {', '.join(functions)}",
            f".short {values['step']}, {needs}, {macro.register_set(form.late, form.finishes)}",
            f".byte {', '.join(values[field] for field in FIELDS)}",
            f".byte {form.size}, {int(form.shifts_pair)}, 0, 0, 0",
            ".popsection",
            f".Lesp32s3_site\\@: .zero {form.size}",  # ILL is three bytes of zero.
        ]
    )


@cache
def macros() -> str:
    """The text to assemble in front of a program."""
    lines = [f".set .Lesp32s3_q_q{number}, {number}" for number in range(8)]
    lines += [f".set .Lesp32s3_a_a{number}, {number}" for number in range(16)]
    lines += [".set .Lesp32s3_a_sp, 1"]
    for name, form in (*memory_forms(), *lane_forms(), *accumulator_forms(), *moving_forms()):
        lines += _macro(name, form)
    return "\n".join([*lines, ""])
