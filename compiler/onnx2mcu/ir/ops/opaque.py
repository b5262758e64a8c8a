"""The traits of operators whose work no pass can cut up or rearrange."""

from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.traits import AxisMap, Channels, Effect, Mixed, Relocation, RowWork


class Opaque(Op):
    """Any output may depend on any input, in the very layout that it has."""

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [(Mixed(),) * x.rank for x in inputs]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_channels(self, chosen: Channels) -> Op | None:
        return None
