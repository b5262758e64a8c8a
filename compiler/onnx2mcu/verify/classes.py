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
from onnx2mcu.folder.manifest import WARNING
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.ops import ArgReduce
from onnx2mcu.ir.types import INT64, Array
from onnx2mcu.judge import is_label

_GIVE_CLASSES = "Give --classes with all the model's class names, in its order."


def names_a_class(port: Port) -> bool:
    size = math.prod(port.shape)
    if port.rows or port.is_count:
        return False
    return size == 1 if is_label(port) else 1 < size == max(port.shape)


def class_of(output: Array) -> int:
    return int(output.argmax() if output.size > 1 else output.item())


def class_count(model: Model) -> int | None:
    """None where the outputs don't tell."""
    for index in model.public_outputs:
        port, node = model.outputs[index], model.graph.outputs[index].producer
        if port.classes:
            return len(port.classes)
        if names_a_class(port) and not is_label(port):
            return math.prod(port.shape)
        if names_a_class(port) and node and isinstance(node.op, ArgReduce):
            return node.inputs[0].shape[node.op.axis]
    return None


def classes_in(dataset: Dataset, model: Model) -> list[str]:
    """The data's class names, if they are as many as the model's. Sub-folders may be days."""
    names, count = list(dataset.classes), class_count(model)
    if dataset.labels is not None and count is not None and len(names) > count:
        # 'Walk' beside 'walk' is one class only where the model has no room for two.
        sizes = np.bincount(dataset.labels, minlength=len(names))
        commonest = {name_key(name): name for _, name in sorted(zip(sizes, names, strict=True))}
        names = sorted(commonest.values())
    return names if len(names) > 1 and count in (None, len(names)) else []


def _check_given(given: Sequence[str], count: int | None) -> None:
    require(
        not given or (count in (None, len(given)) and len(set(given)) == len(given)),
        f"--classes must name each of the model's {count or 'own'} classes once.",
    )


def class_names(model: Model, given: Sequence[str], dataset: Dataset | None) -> list[str]:
    """For a compile: the user's, or else the model's own, or else the data's."""
    _check_given(given, class_count(model))
    own = next((port.classes for port in model.outputs if port.classes), ())
    return list(given or own) or (classes_in(dataset, model) if dataset else [])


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
    if dataset is None or dataset.labels is None:
        return None, []
    ports = [model.outputs[index] for index in model.public_outputs]
    outputs = [index for index, port in enumerate(ports) if names_a_class(port)]
    if not outputs:
        return None, ["The labels are not used: no output is a class or class scores."]
    count, labels, names = class_count(model), dataset.labels, dataset.classes
    _check_given(given, count)
    numbers, positions = np.unique(labels, return_inverse=True)
    if not names and set(map(str, numbers)) <= set(given):
        names, labels = tuple(map(str, numbers)), positions
    classes = given or recorded
    if not names:
        return _truth_by_number(outputs[0], ports[outputs[0]], labels, classes)
    if len(names) == 1 and None in _numbers_of(names, classes):
        return None, [f"The labels are not used: all are {listed(names)}. {_GIVE_CLASSES}"]
    notices = []
    if not classes:
        classes = classes_in(dataset, model)
        require(
            classes,
            f"The data has {len(names)} classes ({listed(names)}) and the model has {count}, so "
            f"their numbers are unknown. {_GIVE_CLASSES}",
        )
        notices.append(f"Classes are numbered from 0 in this order: {listed(classes, 16)}.")
    # A label output may hold any numbers, but scores are in the order of the classes.
    output = min(outputs, key=lambda index: is_label(ports[index]))
    return Truth(output, _renumbered(labels, names, classes), classes), notices


def _truth_by_number(
    output: int, port: Port, labels: Array, classes: Sequence[str]
) -> tuple[Truth | None, list[str]]:
    last = math.prod(port.shape) - 1
    if not is_label(port) and (strays := labels[(labels < 0) | (labels > last)]).size:
        return None, [
            f"{WARNING}The labels are not used: {strays[0]} is not one of the model's classes, "
            f"which count from 0 to {last}. {_GIVE_CLASSES}"
        ]
    return Truth(output, labels, classes), []


def _numbers_of(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    exact = {name: number for number, name in enumerate(classes)}
    alike = {name_key(name): number for name, number in exact.items()}
    return [exact.get(name, alike.get(name_key(name))) for name in names]


def _renumbered(labels: Array, names: Sequence[str], classes: Sequence[str]) -> Array:
    numbers = _numbers_of(names, classes)
    unknown = [names[label] for label in np.unique(labels) if numbers[label] is None]
    require(
        not unknown,
        f"The data has the class {listed(unknown)}, but the model's are {listed(classes)}. "
        "Rename or remove it, or give --classes with the data's names in the model's order.",
    )
    return np.array([numbers[label] for label in labels], INT64)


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
