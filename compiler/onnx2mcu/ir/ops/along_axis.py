"""The traits that operators along one axis share."""

from dataclasses import dataclass, replace

from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.traits import AxisMap, Channels, Mixed, Relocation, RowWork, kept_except


@dataclass(frozen=True, eq=False)
class AlongAxis(Op):
    """It treats every line of its one input along `axis` alike, and apart from the others."""

    axis: int

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [kept_except(inputs[0].rank, Mixed(self.axis))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return replace(self, axis=moved.one(self.axis))

    def for_channels(self, chosen: Channels) -> Op | None:
        return None if self.axis == len(chosen.shape) - 1 else self
