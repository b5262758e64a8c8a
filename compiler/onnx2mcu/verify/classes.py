"""A classifier's classes: which output gives them, and which of them each label means."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.data import Dataset
from onnx2mcu.data.column import listed
from onnx2mcu.data.labels import name_key
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.ops.reduction import ArgReduce
from onnx2mcu.ir.types import INT64, Array

_GIVE_CLASSES = "Give --classes with all the model's class names, in its order."


def is_index(port: Port) -> bool:
    return (
        port.quant is None and port.dtype.kind != "f" and port.dtype.name not in ("int8", "uint8")
    )


def names_a_class(port: Port) -> bool:
    size = math.prod(port.shape)
    return size == 1 if is_index(port) else 1 < size == max(port.shape)


def class_of(output: Array) -> int:
    return int(output.argmax() if output.size > 1 else output.item())


def class_count(model: Model) -> int | None:
    """None where the outputs don't tell."""
    for index in model.public_outputs:
        port, node = model.outputs[index], model.graph.outputs[index].producer
        if names_a_class(port) and not is_index(port):
            return math.prod(port.shape)
        if names_a_class(port) and node and isinstance(node.op, ArgReduce):
            return node.inputs[0].shape[node.op.axis]
    return None


@dataclass(frozen=True)
class Truth:
    """The true class of each sample, as one public output numbers them."""

    output: int
    labels: Array
    classes: Sequence[str]
    """Their names, if they have any."""


def truth_of(
    model: Model, dataset: Dataset | None, recorded: Sequence[str], given: Sequence[str]
) -> tuple[Truth | None, list[str]]:
    """With notices. Refuses names whose numbers would be a guess."""
    if dataset is None or (labels := dataset.labels) is None:
        return None, []
    ports = [model.outputs[index] for index in model.public_outputs]
    outputs = [index for index, port in enumerate(ports) if names_a_class(port)]
    if not outputs:
        return None, ["The labels are not used: no output is a class or class scores."]
    count, names = class_count(model), dataset.classes
    if given:
        require(
            count in (None, len(given)),
            f"--classes has {len(given)} names, but the model has {count} classes.",
        )
        require(len(set(given)) == len(given), "--classes names a class twice.")
        numbers, positions = np.unique(labels, return_inverse=True)
        if not names and set(map(str, numbers)) <= set(given):
            names, labels = tuple(map(str, numbers)), positions
    classes = given or recorded
    if not names:
        strays = labels[(labels < 0) | (labels >= math.prod(ports[outputs[0]].shape))]
        if strays.size and not is_index(ports[outputs[0]]):
            return None, [
                f"The labels are not used: {strays[0]} is not one of the model's classes, which "
                f"count from 0 to {math.prod(ports[outputs[0]].shape) - 1}. {_GIVE_CLASSES}"
            ]
        named = not is_index(ports[outputs[0]]) or len(outputs) == 1
        return Truth(outputs[0], labels, classes if named else ()), []
    # A label output may hold any numbers, but scores are in the order of the classes.
    output = min(outputs, key=lambda index: is_index(ports[index]))
    numbered = _numbers_of(names, classes)
    if len(names) == 1 and None in numbered:
        return None, [f"The labels are not used: all are {listed(names)}. {_GIVE_CLASSES}"]
    if not classes:
        require(
            count in (None, len(names)),
            f"The data has {len(names)} classes ({listed(names)}) and the model has {count}, so "
            f"their numbers are unknown. {_GIVE_CLASSES}",
        )
        notice = f"Classes are numbered from 0 in this order: {listed(names, 16)}."
        return Truth(output, labels, names), [notice]
    unknown = [names[label] for label in np.unique(labels) if numbered[label] is None]
    require(
        not unknown,
        f"The data has the class {listed(unknown)}, but the model's are {listed(classes)}. "
        f"{_GIVE_CLASSES}",
    )
    return Truth(output, np.array([numbered[label] for label in labels], INT64), classes), []


def _numbers_of(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    exact = {name: number for number, name in enumerate(classes)}
    alike = {name_key(name): number for name, number in exact.items()}
    return [exact.get(name, alike.get(name_key(name))) for name in names]


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    """Those that occur, as a label or as an answer: by name, or else by number."""
    cells: list[tuple[int, int, int]]
    """The true class and the C's answer, as positions in `classes`, and how many samples."""


def confusion_of(truth: Truth, answers: Sequence[int]) -> Confusion:
    pairs = Counter(zip(truth.labels.tolist(), answers, strict=False))
    numbers = sorted({number for pair in pairs for number in pair})
    position, names = {n: at for at, n in enumerate(numbers)}, dict(enumerate(truth.classes))
    return Confusion(
        [names.get(number, str(number)) for number in numbers],
        [(position[true], position[answer], n) for (true, answer), n in sorted(pairs.items())],
    )
