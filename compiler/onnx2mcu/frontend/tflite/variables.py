"""Resource variables and variable tensors, which both become pairs of an input and an output."""

from collections.abc import Hashable
from dataclasses import dataclass

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.contents import FileTensor
from onnx2mcu.frontend.tflite.writer import Writer, zeros_of
from onnx2mcu.ir.types import Array


@dataclass
class Carried:
    like: FileTensor
    input: str
    start: Array


class Variables:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.handles: dict[FileTensor, str] = {}
        self.starts: dict[Hashable, Array] = {}
        """What CALL_ONCE has assigned."""
        self.is_starting = False
        self.carried: dict[Hashable, Carried] = {}
        """Those that are read before a call assigns them."""
        self.latest: dict[Hashable, str] = {}

    def named_by(self, handle: FileTensor) -> str:
        require(handle in self.handles, "its variable does not come from a VAR_HANDLE")
        return self.handles[handle]

    def read(self, key: Hashable, name: str, like: FileTensor) -> str:
        """The stored values."""
        require(not self.is_starting, "CALL_ONCE may only assign constants")
        if key not in self.latest:
            start = self.starts[key] if key in self.starts else zeros_of(like)
            fits = (start.shape, start.dtype) == (like.shape, like.dtype)
            require(fits, "the variable starts with another shape or type than it is read with")
            self.carried[key] = Carried(like, self._writer.fresh(name or "variable"), start)
            self.latest[key] = self.carried[key].input
        return self.latest[key]

    def assign(self, key: Hashable, value: FileTensor) -> None:
        if not self.is_starting:
            self.latest[key] = self._writer.stored(value)
            return
        constant = self._writer.fixed(value)
        require(constant is not None, "CALL_ONCE may only assign constants")
        assert constant is not None and constant.data is not None
        self.starts[key] = constant.data
