"""What the classifiers and regressors of ai.onnx.ml share: features, labels and transforms."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, Value, Words, words_of
from onnx2mcu.frontend.onnx.ops.formulas import add, div, less, mul, square, sub
from onnx2mcu.frontend.onnx.ops.indexing import gather
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, literal, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import ArgReduce, Softmax
from onnx2mcu.ir.types import FLOAT, INT64, Array

_NEARLY_ZERO = 1e-7


def features(node: OnnxNode) -> Tensor:
    x = node.input(0, 1)
    require(x.size, f"the input of shape {list(x.shape)} has a size of zero")
    return node.builder.cast(x, FLOAT)


def feature_rows(node: OnnxNode) -> Tensor:
    x = features(node)
    require(x.rank <= 2, f"the input must be [samples, features], not shape {list(x.shape)}")
    return node.builder.with_rank(x, 2)


@dataclass(frozen=True)
class ClassLabels:
    """A classifier's classes, in the order of its scores."""

    builder: OnnxBuilder
    numbers: Array
    """The label itself, or for a string its index in `names`."""
    names: tuple[str, ...] = ()

    @staticmethod
    def of(node: OnnxNode) -> "ClassLabels":
        if strings := node.strings("classlabels_strings"):
            words = words_of(strings, [len(strings)])
            return ClassLabels(node.builder, np.asarray(words.indices.data), words.names)
        numbers = node.ints("classlabels_ints", []) or node.ints("classlabels_int64s", [])
        return ClassLabels(node.builder, np.array(numbers, INT64))

    @property
    def count(self) -> int:
        return len(self.numbers)

    @property
    def by_position(self) -> "ClassLabels":
        return replace(self, numbers=np.arange(self.count))

    def of_best(self, scores: Tensor) -> Tensor:
        """[samples] from [samples, classes]."""
        builder, (samples, count) = self.builder, scores.shape
        require(self.count == count, f"it has {self.count} labels for {count} classes")
        best = builder.reshape(builder.add(ArgReduce(1), scores), (samples,))
        if np.array_equal(self.numbers, np.arange(count)):
            return best
        return gather(builder, constant(self.numbers), 0, best)

    def second_above(self, score: Tensor, threshold: float) -> Tensor:
        """[samples] from [samples, 1]."""
        no, yes = (literal(number, INT64) for number in self.numbers)
        label = self.builder.map(lambda value: where(less(threshold, value), yes, no), score)
        return self.builder.reshape(label, score.shape[:1])

    def named(self, scores: Tensor) -> Tensor:
        """Records the names of the scores' columns, for the case that they are an output."""
        if len(self.names) == scores.shape[-1]:
            self.builder.ledger.class_names[scores] = self.names
        return scores

    def results(self, label: Tensor, scores: Tensor) -> list[Value]:
        return [Words(label, self.names) if self.names else label, self.named(scores)]


def _probit(p: Expr) -> Expr:
    """By Winitzki's approximation of the inverse error function, which ONNX Runtime uses."""
    a, x = 0.147, sub(mul(p, 2), 1)
    logarithm = call("log", mul(sub(1, x), add(1, x)))
    middle = add(mul(logarithm, 0.5), 2 / (math.pi * a))
    root = sub(call("sqrt", sub(square(middle), div(logarithm, a))), middle)
    return mul(mul(call("sign", x), call("sqrt", root)), math.sqrt(2))


def post_transform(node: OnnxNode) -> str:
    return node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


def transformed(builder: OnnxBuilder, scores: Tensor, transform: str) -> Tensor:
    if transform == "PROBIT":
        return builder.map(_probit, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return builder.apply("sigmoid", scores)
    if transform == "SOFTMAX_ZERO":
        scores = builder.map(
            lambda s: where(less(_NEARLY_ZERO, call("abs", s)), s, -math.inf), scores
        )
    return builder.add(Softmax(1), scores)


def opposed(builder: OnnxBuilder, score: Tensor, logistic: bool) -> Tensor:
    """The scores of two classes from the second's margin."""
    both = builder.map(mul, score, constant([-1, 1], FLOAT))
    return builder.apply("sigmoid", both) if logistic else both
