"""What each command prints."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from onnx2mcu.cli.terminal import notices, say, table
from onnx2mcu.firmware import Project
from onnx2mcu.folder.manifest import Manifest, TensorEntry, Time
from onnx2mcu.frontend import Inspection
from onnx2mcu.judge import Finding, Verdict
from onnx2mcu.report.describe import exponent_text
from onnx2mcu.report.estimate import advice, ms_text, time_text
from onnx2mcu.targets import target_named
from onnx2mcu.text import printable
from onnx2mcu.verify import Profile, Verification
from onnx2mcu.verify.board import BoardProfile
from onnx2mcu.verify.classes import Confusion

_MOST_MATRIX_CLASSES = 16
_MOST_MISTAKES = 10


def _shape(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _span(first: int, last: int) -> str:
    return str(last) if first == last else f"{first}-{last}"


def _count(value: int) -> str:
    return f"{value:,}" if value else ""


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _ms(time: Time | None) -> str:
    return f"{time['milliseconds']:.2f}" if time else ""


def _port(side: str, entry: TensorEntry) -> str:
    line = f"{side} '{printable(entry['name'])}': {entry['dtype']} {_shape(entry['shape'])}"
    if frame := entry.get("frame"):
        return f"{line}, a frame of {frame['pixels']} pixels outside the arena"
    if stream := entry.get("stream"):
        line += f", the newest of {stream['window']} along axis {stream['axis']}"
    if isinstance(entry["scale"], list):
        return f"{line}, a scale for each index of axis {entry['axis']}"
    if entry["scale"] == 1 and entry["zero_point"] == 0:
        return line
    scale = f"{entry['scale']:.6g}" if entry["exponent"] is None else f"2^{entry['exponent']}"
    return f"{line}, scale {scale}, zero point {entry['zero_point']}"


def show_compile(manifest: Manifest, folder: Path) -> None:
    table(
        [
            ">#",
            "Layer",
            "Op",
            "Computes",
            "Shape",
            "Type",
            ">Exponent",
            ">MACs",
            ">ms",
            ">SQNR dB",
            ">Clipped",
        ],
        [
            [
                *(str(layer["index"]), layer["name"], layer["op"]),
                *(layer.get("positions", ""), _shape(layer["shape"])),
                *(layer["dtype"], exponent_text(layer), _count(layer["macs"])),
                f"{layer['estimate']['milliseconds']:.2f}",
                *(_figure(layer["sqnr"], ".1f"), _figure(layer["clipped"], ".2%")),
            ]
            for layer in manifest["layers"]
        ],
    )
    say()
    sides: dict[str, Sequence[TensorEntry]] = {
        "Input ": manifest["inputs"],
        "Output": manifest["outputs"],
        "State ": manifest["states"],
    }
    for side, entries in sides.items():
        for entry in entries:
            say(_port(side, entry))
    weights = f"{manifest['weight_bytes']:,} of them weights"
    for weakest in manifest.get("quality", [])[:1]:
        say(f"Noise  at its weakest, {Finding(**weakest)}")
    say(f"MACs   {manifest['macs']:,}")
    say(f"RAM    {manifest['arena_bytes']:,} bytes")
    say(f"Flash  about {manifest['flash_bytes']:,} bytes, {weights}")
    say(f"Time   {time_text(manifest['estimate'])}")
    if remedy := advice(manifest, target_named(manifest["target"])):
        say(f"       {remedy}")
    say(f"Wrote {manifest['name']} for {manifest['target']} to {folder}")
    notices(manifest["notices"])


def show_inspection(found: Inspection) -> None:
    table(
        ["Layer", "Op", "Shape", "Type", ">MACs", ">Parameters"],
        [
            [x.name, x.op, _shape(x.shape), x.dtype, _count(x.macs), _count(x.parameters)]
            for x in found.layers
        ],
    )
    say()
    for side, ports in (("Input ", found.inputs), ("Output", found.outputs)):
        for port in ports:
            say(f"{side} '{printable(port.name)}': {port.dtype} {_shape(port.shape)}")
    say(f"{found.macs:,} MACs, {found.parameters:,} parameters")
    say("Unsupported:" if found.unsupported else "Everything is supported.")
    for problem in found.unsupported:
        say(f"- {problem}")
    notices(found.notices)


def _show_confusion(confusion: Confusion) -> None:
    names = confusion.classes
    if len(names) > _MOST_MATRIX_CLASSES:
        mistakes = sorted((c for c in confusion.cells if c[0] != c[1]), key=lambda c: -c[2])
        say("\nConfusion matrix, the commonest mistakes (--json has all of it):")
        rows = [[names[true], names[said], f"{n:,}"] for true, said, n in mistakes[:_MOST_MISTAKES]]
        table(["True class", "The C's answer", ">Samples"], rows)
        return
    counts = {(true, said): n for true, said, n in confusion.cells}
    places, rows = range(len(names)), []
    # Long names would not fit above their columns.
    short = sum(map(len, names)) <= 3 * _MOST_MATRIX_CLASSES
    marks = names if short else ascii_uppercase
    for true in sorted({true for true, _ in counts}):
        row = [counts.get((true, said), 0) for said in places]
        title = names[true] if short else f"{marks[true]} {names[true]}"
        rows.append([title, *(_count(n) or "." for n in row), f"{row[true] / sum(row):.1%}"])
    say("\nConfusion matrix, with the C's answers as columns:")
    table(["True class", *(f">{marks[said]}" for said in places), ">Right"], rows)


def show_verification(result: Verification) -> None:
    accuracy = result.accuracy
    if accuracy.outputs:
        say("Against ONNX Runtime on the original model:")
    table(
        ["Output", ">Max error", ">Mean error", ">SQNR dB", ">Top-1 agreement"],
        [
            [
                *(x.name, f"{x.max_error:.3g}", f"{x.mean_error:.3g}", f"{x.sqnr:.1f}"),
                _figure(x.top1_agreement, ".1%"),
            ]
            for x in accuracy.outputs
        ],
    )
    if worst := Verdict(tuple(accuracy.parts)).worst:
        worth = "" if worst.agreement is None else f", which counts as {worst.sqnr:.1f} dB"
        say(f"Weakest part: {worst}{worth}")
    if worst := Verdict(tuple(result.litert)).worst:
        say(f"Against LiteRT's reference kernels, the weakest part: {worst}")
    if accuracy.confusion and accuracy.confusion.cells:
        _show_confusion(accuracy.confusion)
    if accuracy.top1 is not None:
        theirs = _figure(accuracy.onnxruntime_top1, ".1%")
        say(f"Accuracy {accuracy.top1:.1%}" + (f" (ONNX Runtime {theirs})" if theirs else ""))
    notices(result.notices)
    if result.difference is not None:
        say(f"FAIL: {result.difference.message}")
    else:
        how = "bit for bit" if result.bit_exact else "within float rounding"
        say(f"PASS: on {result.place}, {result.samples} samples equal the reference {how}.")


def show_profile(result: Profile) -> None:
    table(
        [
            ">#",
            "Layer",
            "Op",
            "Kernel",
            "Shape",
            ">MACs",
            ">Instructions",
            ">Per MAC",
            ">Fetched",
            ">ms",
        ],
        [
            [
                _span(x.first, x.last),
                *(x.name, x.op, x.kernel, _shape(x.shape), _count(x.macs)),
                *(f"{x.instructions:,}", _figure(x.per_mac, ".2f")),
                _count(x.estimate["flash_traffic_bytes"]) if x.estimate else "",
                _ms(x.estimate),
            ]
            for x in result.layers
        ],
    )
    say()
    per_mac = f", {result.per_mac:.2f} a MAC" if result.per_mac else ""
    say(f"{result.instructions:,} instructions{per_mac}, on {result.core} with {result.compiler}")
    say(
        f"RAM {result.static_ram_bytes:,} bytes and {result.stack_bytes:,} of stack, "
        f"flash {result.flash_bytes:,} bytes"
    )
    if result.flash_traffic_bytes is not None:
        say(f"{result.flash_traffic_bytes:,} bytes of constants pass through an empty flash cache")
    elif result.estimate and result.estimate["flash_traffic_bytes"]:
        say("The bytes fetched are estimated: measuring them takes gcc and a QEMU with plugins.")
    if result.estimate:
        say(f"Estimated from these: {time_text(result.estimate)}")
    say("These are emulated instruction counts, not time on a board.")
    if result.difference is not None:
        say(f"FAIL: {result.difference.message}")


def show_board_profile(result: BoardProfile) -> None:
    mhz = result.estimate["clock_mhz"] if result.estimate else None
    each_ms = 1000 if result.unit != "cycles" else 1000 * mhz if mhz else None
    table(
        [
            ">#",
            "Layer",
            "Op",
            "Shape",
            ">MACs",
            f">{result.unit.title()}",
            ">Per MAC",
            ">ms",
            ">Estimate",
        ],
        [
            [
                *(_span(x.first, x.last), x.name, x.op, _shape(x.shape), _count(x.macs)),
                *(f"{x.cycles:,}", _figure(x.per_mac, ".2f")),
                *(f"{x.cycles / each_ms:.2f}" if each_ms else "", _ms(x.estimate)),
            ]
            for x in result.layers
        ],
    )
    if result.difference is not None:
        say(f"FAIL: {result.difference.message}")
    else:
        say(f"\n{result.cycles:,} {result.unit} on {result.port}")
        if result.cycles_without_preload is not None:
            say(f"{result.cycles_without_preload:,} {result.unit} without preloading")
        if result.estimate and each_ms:
            clock = f" at {mhz} MHz" if result.unit == "cycles" else ""
            say(f"Measured  {ms_text(result.cycles / each_ms)} ms{clock}, with the caches warm")
            say(f"Estimated {time_text(result.estimate)}")


def show_project(result: Project) -> None:
    say(f"Wrote the ESP-IDF application {result.path}. To run it:")
    say(f"  idf.py -C {shlex.quote(result.path)} flash monitor")
    notices(result.notices)
