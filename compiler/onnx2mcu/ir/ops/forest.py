"""Decision trees, whose leaves are summed. Both the tests and the sums are in integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.opaque import Opaque
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import AxisMap, Kept, Mixed
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array, Type

_LEAST_STEPS = 1 << 14
"""What the trees' smallest leaves must average in an int32 sum, for that to be fine enough."""
_LEAST_EXPONENT = -126


def ordinals(values: Array) -> Array:
    """Integers in the order of the float32 values, with neighbours 1 apart and both zeros at 0."""
    bits = np.asarray(values, FLOAT).view(INT32)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def levels_of(children: Array) -> list[Array]:
    """The splits in groups, each after all that lead to it."""
    waiting = np.bincount(children[children >= 0], minlength=len(children))
    levels, ready = [], np.flatnonzero(waiting == 0)
    while ready.size:
        levels.append(ready)
        reached = children[ready][children[ready] >= 0]
        np.subtract.at(waiting, reached, 1)
        ready = np.unique(reached[waiting[reached] == 0])
    require(not waiting.any(), "a tree's branches form a cycle")
    return levels


def over_leaves(combine: np.ufunc, values: Array, children: Array, roots: Array) -> Array:
    """For each tree, the `values` of all its leaves, combined."""
    # Leaf i is link ~i, which counts from the end.
    found = np.concatenate(
        [np.zeros((len(children), *values.shape[1:]), values.dtype), values[::-1]]
    )
    for level in reversed(levels_of(children)):
        found[level] = combine(found[children[level, 0]], found[children[level, 1]])
    return np.asarray(found[roots])


class FixedLeaves(NamedTuple):
    """leaf = steps * 2^exponent. No sum overflows the type of `steps`."""

    steps: Array
    exponent: int


@stored_as("Forest", "features limits nan_is_low children roots leaves firsts targets")
@dataclass(frozen=True, eq=False)
class Forest(Opaque):
    """float32 [samples, features] to [samples, targets].

    A link is the number of a split, or ~i for leaf i. Splits may share their children.
    """

    features: Array
    limits: Array
    """A split takes its low child if the feature's ordinal is at most this."""
    nan_is_low: Array
    children: Array
    """[splits, 2]: the low link and the high one."""
    roots: Array
    leaves: Array
    """float32 [leaves, width]."""
    firsts: Array
    """Each tree adds its leaf to the targets from this one on."""
    targets: int

    def infer(self, *inputs: Type) -> list[Type]:
        (((samples, count), dtype),) = inputs
        assert dtype == FLOAT
        outside = self.features[(self.features < 0) | (self.features >= count)]
        require(
            not outside.size,
            f"the trees test feature {outside[:1].tolist()}, but the input has {count} features",
        )
        require(self.peak < 2.0**127, "the trees' leaves may add up to more than a float32 holds")
        return [Type((samples, self.targets), FLOAT)]

    def _by_target(self, by_tree: Array) -> Array:
        """Sums [..., trees, width] to [..., targets]."""
        width = self.leaves.shape[1]
        sums = np.zeros((*by_tree.shape[:-2], self.targets), by_tree.dtype)
        for first in np.unique(self.firsts):
            sums[..., first : first + width] += by_tree[..., self.firsts == first, :].sum(-2)
        return sums

    def _over_leaves(self, combine: np.ufunc, values: Array) -> Array:
        return over_leaves(combine, values.astype(np.float64), self.children, self.roots)

    @cached_property
    def peak(self) -> float:
        """No sum is larger."""
        return float(self._by_target(self._over_leaves(np.maximum, np.abs(self.leaves))).max())

    @cached_property
    def fixed(self) -> FixedLeaves:
        """int32, unless that would take digits from the smallest results."""
        # Rounding adds up to half a step for each tree.
        exponent = math.frexp(self.peak / (2**31 - len(self.roots)))[1]
        least = self._over_leaves(np.fmin, np.where(self.leaves, np.abs(self.leaves), np.nan))
        spare = self._by_target(np.nan_to_num(least - math.ldexp(_LEAST_STEPS, exponent)))
        dtype, exponent = (INT32, exponent) if spare.min() >= 0 else (INT64, exponent - 31)
        exponent = max(exponent, _LEAST_EXPONENT)
        steps = np.rint(np.ldexp(self.leaves.astype(np.float64), -exponent))
        # A leaf that no tree reaches may be of any size.
        reachable = np.abs(self.leaves) <= self.peak
        return FixedLeaves(np.where(reachable, steps, 0).astype(dtype), exponent)

    @cached_property
    def visits(self) -> float:
        """The splits that one sample passes, if each sends as many one way as the other."""
        shares = np.bincount(self.roots[self.roots >= 0], minlength=len(self.children)) * 1.0
        for level in levels_of(self.children):
            links = self.children[level]
            np.add.at(shares, links[links >= 0], np.repeat(shares[level] / 2, (links >= 0).sum(1)))
        return float(shares.sum())

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        keys, missing = ordinals(x), np.isnan(x)
        links = np.tile(self.roots, len(x))
        walking = np.flatnonzero(links >= 0)
        while walking.size:
            splits = links[walking]
            cells = walking // len(self.roots), self.features[splits]
            is_low = keys[cells] <= self.limits[splits]
            is_low = np.where(missing[cells], self.nan_is_low[splits], is_low)
            links[walking] = self.children[splits, 1 - is_low]
            walking = walking[links[walking] >= 0]
        sums = self._by_target(self.fixed.steps[~links.reshape(len(x), -1)])
        return [sums.astype(FLOAT) * FLOAT.type(2.0**self.fixed.exponent)]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [(Kept(0), Mixed())]

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return self.peak

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return np.zeros(xs[0].shape, FLOAT)

    @property
    def needs_exact_values(self) -> bool:
        return True
