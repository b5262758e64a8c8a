"""Einsum, as transposes, sums and matrix products."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.products import matmul
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.graph import Tensor

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    labels: tuple[str, ...]
    """One for each axis. The axes of an ellipsis are numbered from its end."""

    def count(self, labels: Sequence[str]) -> int:
        return math.prod(self.sizes(labels))

    def sizes(self, labels: Sequence[str]) -> list[int]:
        """An axis that it lacks has size 1."""
        own = dict(zip(self.labels, self.tensor.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def ordered(self, builder: OnnxBuilder, labels: Sequence[str]) -> Tensor:
        perm = [self.labels.index(label) for label in labels if label in self.labels]
        return builder.reshape(builder.transpose(self.tensor, perm), self.sizes(labels))


def _parts(term: str) -> tuple[str, bool, str]:
    found = _TERM.fullmatch(term)
    require(found, f"term {quoted(term)} of the equation must be letters, with at most one '...'")
    assert found is not None
    return found[1], bool(found[2]), found[3]


def _ellipsis(rank: int) -> list[str]:
    return [f".{index}" for index in range(rank, 0, -1)]


def _labelled(term: str, x: Tensor) -> _Term:
    head, is_open, tail = _parts(term)
    hidden = x.rank - len(head + tail)
    require(
        hidden >= 0 if is_open else hidden == 0,
        f"term {quoted(term)} of the equation does not fit shape {list(x.shape)}",
    )
    return _Term(x, (*head, *_ellipsis(hidden), *tail))


def _output_labels(text: str | None, terms: Sequence[_Term]) -> list[str]:
    uses = Counter(label for term in terms for label in term.labels)
    hidden = _ellipsis(sum(label.startswith(".") for label in uses))
    if text is None:
        return hidden + sorted(
            name for name, count in uses.items() if count == 1 and name.isalpha()
        )
    head, is_open, tail = _parts(text)
    labels = [*head, *(hidden if is_open else []), *tail]
    require(
        len(set(labels)) == len(labels) and uses.keys() >= set(labels),
        f"each letter of the output {quoted(text)} must come from an input, and stand once",
    )
    return labels


def _check_sizes(terms: Sequence[_Term]) -> None:
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            seen = sizes.get(label, 1)
            require(
                seen == size or 1 in (seen, size),
                f"axis '{label}' of the equation has sizes {seen} and {size}: no broadcast fits",
            )
            sizes[label] = size if seen == 1 else seen


def _simplified(builder: OnnxBuilder, term: _Term) -> _Term:
    """Takes diagonals, and drops axes of size 1, which is all that broadcasting needs."""
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        label, x = repeated[0], term.tensor
        pair = [axis for axis, name in enumerate(term.labels) if name == label][:2]
        size, other = (x.shape[axis] for axis in pair)
        require(size == other, f"the diagonal '{label}' needs equal sizes, not {size} and {other}")
        rest = [axis for axis in range(x.rank) if axis not in pair]
        x = builder.transpose(x, rest + pair)
        x = builder.reshape(x, (*x.shape[:-2], size * size))
        x = builder.slice(x, {len(rest): range(0, size * size, size + 1)})
        term = _Term(x, (*(term.labels[axis] for axis in rest), label))
    return _only(builder, term, [label for label in term.labels if term.count([label]) != 1])


def _only(builder: OnnxBuilder, term: _Term, needed: Collection[str]) -> _Term:
    """Sums over every other axis."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = tuple(label for label in term.labels if label in needed)
    return _Term(builder.reshape(reduce("sum", builder, term.tensor, axes), term.sizes(kept)), kept)


def _contract(builder: OnnxBuilder, a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _only(builder, a, needed | {*b.labels}), _only(builder, b, needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    if not inner:
        return _Term(builder.apply("mul", *(x.ordered(builder, labels) for x in (a, b))), labels)
    left, right = (
        builder.reshape(x.ordered(builder, batch + m + n), list(map(x.count, (batch, m, n))))
        for x, m, n in ((a, rows, inner), (b, inner, columns))
    )
    product = builder.cast(matmul(builder, left, right), left.dtype)
    return _Term(builder.reshape(product, a.sizes(batch + rows) + b.sizes(columns)), labels)


@lowers("Einsum", note="Operands are multiplied from left to right")
def _einsum(node: OnnxNode) -> Tensor:
    builder, equation = node.builder, "".join(node.string("equation").split())
    sources, arrow, target = equation.partition("->")
    texts = sources.split(",")
    require(
        len(texts) == len(node.inputs),
        f"equation {quoted(equation)} has {len(texts)} terms, but {len(node.inputs)} inputs",
    )
    terms = [_labelled(text, node.weights(position)) for position, text in enumerate(texts)]
    output = _output_labels(target if arrow else None, terms)
    _check_sizes(terms)
    result, *rest = (_simplified(builder, term) for term in terms)
    last_use = {label: index for index, term in enumerate(rest) for label in term.labels}
    for index, term in enumerate(rest):
        later = {label for label, last in last_use.items() if last > index}
        result = _contract(builder, result, term, later.union(output))
    return _only(builder, result, output).ordered(builder, output)
