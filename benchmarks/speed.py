"""Prints emulated instruction counts, RAM and flash for each model in a folder.

Each sub-folder holds model.onnx and, for a float model that is to be quantized, calib.npz.
A model that is already quantized runs with its own scales.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

import folders
import onnx2mcu
from onnx2mcu.errors import InputError, Onnx2McuError
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.options import Optimize
from onnx2mcu.verify import Profile, profile

TARGETS = ("esp32c3", "esp32", "cortex-m4", "esp32s3", "esp32p4")
"""RAM and flash are those of the first."""
PLANS: tuple[Optimize, ...] = ("speed", "ram")


@dataclass(frozen=True)
class Case:
    folder: Path
    numbers: Literal["int8", "int16", "float"]
    optimize: Optimize
    targets: tuple[str, ...]


def can_be_integers(folder: Path) -> bool:
    return (folder / "calib.npz").exists() or folders.is_quantized(folders.graph_of(folder))


def measure(case: Case, graph: onnx.GraphProto, target: str) -> Profile:
    samples = case.folder / "calib.npz"
    quantize = None if case.numbers == "float" or folders.is_quantized(graph) else case.numbers
    options = onnx2mcu.Options(
        name="model",
        target=target,
        quantize=quantize,
        calibration=samples if quantize else None,
        optimize=case.optimize,
        input_shapes=folders.open_shapes(graph, samples),
    )
    with tempfile.TemporaryDirectory() as work:
        onnx2mcu.compile(case.folder / "model.onnx", Path(work, "model"), options)
        result = profile(open_folder(Path(work, "model")), layers=False)
    if result.difference:
        raise InputError(f"wrong on {target}: {result.difference.message}")
    return result


def row(case: Case) -> tuple[bool, list[str]]:
    """Whether the case could be measured, and its cells."""
    graph = folders.graph_of(case.folder)
    cells = [
        case.folder.name,
        "imported" if folders.is_quantized(graph) else case.numbers,
        case.optimize,
    ]
    try:
        results = [measure(case, graph, target) for target in case.targets]
    except Onnx2McuError as error:
        return False, [*cells, str(error)]
    cells += [f"{result.instructions / 1e6:.3f}" for result in results]
    first = results[0]
    return True, [
        *cells,
        f"{first.static_ram_bytes + first.stack_bytes:,}",
        f"{first.flash_bytes:,}",
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.add_argument("--numbers", choices=("int8", "int16", "float"), default="int8")
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: all")
    parser.add_argument("--optimize", choices=PLANS, action="append", help="default: both")
    parser.add_argument("--jobs", type=int, default=1, help="models to measure at a time")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    arguments.folders = folders.chosen(parser, arguments)
    return arguments


def main() -> int:
    arguments = parse_arguments()
    targets = tuple(arguments.target or TARGETS)
    cases = [
        Case(folder, arguments.numbers, optimize, targets)
        for folder in arguments.folders
        if arguments.numbers == "float" or can_be_integers(folder)
        for optimize in arguments.optimize or PLANS
    ]
    header = ["Model", "Numbers", "Optimize", *targets, "RAM", "Flash"]
    widths = [max(len(folder.name) for folder in arguments.folders)] + [9] * (len(header) - 1)

    def show(cells: list[str]) -> None:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
        print("|", " | ".join(padded), "|", flush=True)

    print("Millions of emulated instructions for one inference; they are not time on a board.")
    print(f"RAM (static data and stack) and flash are bytes on {targets[0]}.\n")
    show(header)
    show(["-" * width for width in widths])
    all_measured = True
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for measured, cells in pool.map(row, cases):
            show(cells)
            all_measured &= measured
    return 0 if all_measured else 1


if __name__ == "__main__":
    sys.exit(main())
