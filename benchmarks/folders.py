"""Finds model folders: each holds model.onnx, and calib.npz and test.npz where it has samples."""

import argparse
from pathlib import Path

import numpy as np
import onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", type=Path, help="a folder of model folders, or one model folder")
    parser.add_argument("words", nargs="*", help="only the models whose name holds one of these")


def chosen(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Path]:
    files = [*arguments.models.glob("model.onnx"), *arguments.models.glob("*/model.onnx")]
    folders = sorted(file.resolve().parent for file in files)
    words = arguments.words or [""]
    folders = [folder for folder in folders if any(word in folder.name for word in words)]
    if not folders:
        parser.error(f"{arguments.models} holds no such folder with a model.onnx")
    return folders


def graph_of(folder: Path) -> onnx.GraphProto:
    return onnx.load(folder / "model.onnx", load_external_data=False).graph


def is_quantized(graph: onnx.GraphProto) -> bool:
    marks = ("quantize", "qlinear", "integer")
    return any(mark in node.op_type.lower() for node in graph.node for mark in marks)


def open_shapes(graph: onnx.GraphProto, samples: Path) -> dict[str, tuple[int, ...]]:
    """The samples' shape for each input with an open dimension other than the batch."""
    shapes = {}
    for value in graph.input:
        dimensions = value.type.tensor_type.shape.dim
        if samples.exists() and any(size.dim_value < 1 for size in dimensions[1:]):
            with np.load(samples) as arrays:
                if value.name in arrays:
                    shapes[value.name] = (1, *arrays[value.name].shape[1:])[-len(dimensions) :]
    return shapes
