"""Which function writes each operator in integers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.lowering.formats import Format

FormWriter = Callable[[Builder, Any, Sequence[Tensor], Format], Tensor | Sequence[Tensor]]
"""Gets the float operator, its quantized inputs, and the format of its float output.

It raises NoIntegerForm to leave the node in float.
"""
AnyWriter = TypeVar("AnyWriter", bound=FormWriter)


class IntegerForm(NamedTuple):
    write: FormWriter
    takes_int32: bool = False
    gives_int32: bool = False
    """Its output may be far below its bound, and is worth storing wide."""


FORMS: dict[type[Op], IntegerForm] = {}


def integer_form(
    cls: type[Op], *, takes_int32: bool = False, gives_int32: bool = False
) -> Callable[[AnyWriter], AnyWriter]:
    """An operator that only moves or selects one operand's values needs none of its own."""

    def register(write: AnyWriter) -> AnyWriter:
        FORMS[cls] = IntegerForm(write, takes_int32, gives_int32)
        return write

    return register
