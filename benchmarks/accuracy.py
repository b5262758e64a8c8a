"""Prints how close each float model in a folder stays to ONNX Runtime once it is quantized.

Each sub-folder holds model.onnx, calib.npz to quantize with, and test.npz to measure on.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import folders
import onnx2mcu
from onnx2mcu.judge import Verdict
from onnx2mcu.options import QuantizeMode
from onnx2mcu.verify.accuracy import Accuracy

MODES: tuple[QuantizeMode, ...] = ("int8", "int16")
HEADER = (
    "Model", "int8 dB", "Weakest", "int16 dB", "Weakest", "Float top-1", "int8", "int16",
    "CPU seconds for int8",
)  # fmt: skip


def measure(folder: Path, mode: QuantizeMode) -> tuple[Accuracy, float]:
    """The accuracy of the C on the test samples, and the seconds that compiling took."""
    samples = folder / "calib.npz"
    shapes = folders.open_shapes(folders.graph_of(folder), samples)
    options = onnx2mcu.Options("model", quantize=mode, calibration=samples, input_shapes=shapes)
    with tempfile.TemporaryDirectory() as work:
        start = time.process_time()
        onnx2mcu.compile(folder / "model.onnx", work, options)
        seconds = time.process_time() - start
        result = onnx2mcu.verify(work, folder / "test.npz")
    if result.difference:
        raise onnx2mcu.InputError(f"wrong in {mode}: {result.difference.message}")
    return result.accuracy, seconds


def cells(folder: Path) -> list[str]:
    (narrow, seconds), (wide, _) = (measure(folder, mode) for mode in MODES)
    figures = [db for x in (narrow, wide) for db in (x.sqnr, Verdict(tuple(x.parts)).sqnr)]
    shares = (narrow.onnxruntime_top1, narrow.top1, wide.top1)
    return [
        *("" if figure is None else f"{figure:.1f}" for figure in figures),
        *("" if share is None else f"{share:.1%}" for share in shares),
        f"{seconds:.0f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    chosen, failed = folders.chosen(parser, parser.parse_args()), False
    print("|", " | ".join(HEADER), "|\n|" + " --- |" * len(HEADER))
    for folder in (x for x in chosen if not folders.is_quantized(folders.graph_of(x))):
        try:
            row = cells(folder)
        except onnx2mcu.Onnx2McuError as error:
            row, failed = [str(error)], True
        print("|", " | ".join([folder.name, *row]), "|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
