"""Looks at the inputs of all samples for those that a subset must not miss, and for glitches."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import Array
from onnx2mcu.text import printable

_FAR = 16
"""Usual deviations beyond which a sample is a rare event."""
_MOST_RARE = 3
_GLITCH = 100
_GLITCH_GAP = 30
"""How many times farther out a glitch lies than all ordinary samples."""
_GLITCH_SHARE = 0.05


class Outliers:
    """Its memory is two numbers for each sample."""

    def __init__(self, model: Model, subset: Sequence[Array], places: Sequence[int]) -> None:
        """`places` has each sample's number in the user's data."""
        self._model, self._places = model, places
        self.lows, self.highs = ([stack[0].copy() for stack in subset] for _ in range(2))
        self._usual = {index: _usual(subset[index]) for index in model.public_inputs}
        self._distances: list[Array] = []
        self._count = 0
        self._farthest: tuple[float, str] = (0, "")

    def observe(self, stacks: Sequence[Array]) -> None:
        """The next samples, in order."""
        distances = np.zeros(len(stacks[0]), np.float32)
        for index, (centre, spread) in self._usual.items():
            stack = stacks[index]
            self.lows[index] = np.minimum(self.lows[index], stack.min(0))
            self.highs[index] = np.maximum(self.highs[index], stack.max(0))
            own = np.nan_to_num(np.abs(stack - centre) / spread, posinf=0)
            distances = np.maximum(distances, own.reshape(len(own), -1).max(1, initial=0))
            if own.max(initial=0) > self._farthest[0]:
                row, *cell = map(int, np.unravel_index(own.argmax(), own.shape))
                number = self._places[self._count + row] + 1
                words = (
                    f"sample {number} has {float(stack[row, *cell]):.10g} at {cell} "
                    f"of input '{printable(self._model.inputs[index].name)}', where "
                    f"{centre[*cell]:.4g} +- {spread[*cell]:.3g} is usual"
                )
                self._farthest = own.max(), words
        self._distances.append(distances)
        self._count += len(distances)

    @property
    def rare(self) -> list[int]:
        distances = np.concatenate(self._distances)
        return [int(i) for i in np.argsort(-distances)[:_MOST_RARE] if distances[i] > _FAR]

    @property
    def glitch(self) -> str | None:
        """Describes the farthest value, if a few samples lie far from all the others."""
        ranked = np.sort(np.concatenate(self._distances))[::-1]
        top = ranked[: max(int(_GLITCH_SHARE * len(ranked)), 1) + 1].astype(np.float64)
        is_apart = (top[:-1] > _GLITCH) & (top[:-1] > _GLITCH_GAP * top[1:])
        return self._farthest[1] if is_apart.any() else None


def _usual(stack: Array) -> tuple[Array, Array]:
    """Each element's median and usual deviation. One that hardly moves takes that of the others."""
    values = np.nan_to_num(stack.astype(np.float32), posinf=0, neginf=0)
    centre = np.median(values, 0)
    spread = np.quantile(np.abs(values - centre), 0.85, 0, method="lower")
    others = np.median(spread[spread > 0]) if spread.any() else 1
    return np.asarray(centre), np.where(spread > 0, spread, min(others, 1) / (2 * _FAR))
