"""Labels as class numbers."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx2mcu.ir.types import INT64, Array


class Labels(NamedTuple):
    numbers: Array
    """One int64 for each sample."""
    classes: tuple[str, ...] = ()
    """The name of each number, unless the data gave the numbers themselves."""


def name_key(name: str) -> str:
    """Names of classes and columns match whatever their letter case, spaces and composition."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def named_labels(names: Sequence[str], classes: Sequence[str] = ()) -> Labels:
    """Numbered in the order of text, as torchvision and Keras do: '10' comes before '2'."""
    ordered = sorted({*names, *classes})
    number_of = {name: number for number, name in enumerate(ordered)}
    return Labels(np.array([number_of[name] for name in names], INT64), tuple(ordered))


def stored_labels(labels: Array) -> Labels | None:
    """From numbers, names or one-hot rows. None if they are not one class for each sample."""
    if labels.size == 0 or labels.dtype.kind not in "biufSU":
        return None
    rows = labels.reshape(len(labels), -1)
    if rows.dtype.kind == "S":
        rows = np.strings.decode(rows, "utf-8", "replace")
    if rows.dtype.kind == "U":
        try:
            rows = np.strings.replace(rows, ",", ".").astype(np.float64)
        except ValueError:
            named = rows.shape[1] == 1 and np.all(rows != "")
            return named_labels(rows.ravel().tolist()) if named else None
    if not np.all(np.isfinite(rows) & (rows == np.trunc(rows))):
        return None
    if rows.shape[1] == 1:
        return Labels(rows.ravel().astype(INT64))
    one_hot = rows.min() == 0 and np.all(rows.sum(axis=1) == 1)
    return Labels(np.asarray(rows.argmax(axis=1), INT64)) if one_hot else None
