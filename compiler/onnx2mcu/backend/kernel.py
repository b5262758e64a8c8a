"""What a kernel family gives the backend for one node.

A kernel's template is the body of a C function. It sees its `params`, and:

- `x` and `y`: the first input and output, and `inputs` and `outputs`: all of them, as Operands;
- `const.KEY` and `routine.KEY`: the C names of its constants and routines;
- in C, `scratch`: a `void *` to its scratch, aligned to 8 bytes;
- in C, `first` and `last`, if the node has a window or ir.rows.work_rows is above 1.

It computes rows [first, last), for any such range of at most Request.rows, in any order of calls.
It reads only ir.rows.rows_read, never a byte beyond them, and writes only its own rows and its
scratch: the rest of its output may be where its input still lies. The output rows of a call are
contiguous from `y.row("first")`, and so are the input rows of a pointwise window. Other windows
find each input row by `x.row(...)`, since the rows may lie in a ring. A tensor starts on a word,
but its rows do only if their size allows. The backend loops over a batch, and appends the
expression of a FusedConv, so a template must not `return`, except with a status if `can_fail`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Target


@dataclass(frozen=True)
class Request:
    op: Op
    """For a FusedConv, its Conv."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    target: Target
    rows: int
    """No call has more. Fewer than the output's means streaming, where scratch is dear."""

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def y(self) -> Tensor:
        return self.outputs[0]


@dataclass(frozen=True)
class Routine:
    """Static code at file scope, whose template sees `params` and the `name` to define.

    Routines that render alike are written once for the whole model.
    """

    template: str
    params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Kernel:
    template: str
    """Its path below templates/kernels/, without `.c.j2`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Flat const arrays in flash, aligned to a word or to their element."""
    routines: Mapping[str, Routine] = field(default_factory=dict)
    headers: tuple[str, ...] = ()
    """Files of runtime_c/ that it needs, beyond onnx2mcu_math.h."""
    scratch: int = 0
    rows: int = 1
    """The fewest rows for each call at full speed. The output may overlap the input from so far."""
    can_fail: bool = False


Selector = Callable[[Request], Kernel | None]
"""A family's `select`: its kernel for the request, or None to leave it to the next family."""
