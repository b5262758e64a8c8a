"""What a kernel family offers for one node.

A family is a function `candidates(Request) -> Iterator[Kernel]`. It yields every kernel that is
right for the request and may be the best for someone: the fastest, and those that need less
scratch. It keeps no budget of RAM and picks no winner. Each kernel states its Needs and its Work,
and schedule/ chooses among all of the target's families by targets.cycles.

A kernel's template is the body of a C function. It sees its `params`, and:

- `x` and `y`: the first input and output, and `inputs` and `outputs`: all of them, as Operands;
- `const.KEY` and `routine.KEY`: the C names of its constants and routines;
- in C, `scratch`: a `void *` to its scratch, aligned to 8 bytes and to Needs.align;
- in C, `first` and `last`, if the node has a window or ir.rows.work_rows is above 1;
- `index(...)` for arithmetic (backend/index.py), and `repeat` in kernels/loops.j2 for loops.

It computes rows [first, last), for any such range of at most Request.rows, in any order of calls.
It reads only ir.rows.rows_read, less ir.rows.bytes_passed, and loads at most Needs.overread more.
It writes only its own rows and its scratch: the rest of its output may be where its input still
lies. The output rows of a call are contiguous from `y.row("first")`, and so are the input rows of a
pointwise window. Other windows find each input row by `x.row(...)`, since the rows may lie in a
ring. A tensor starts on a word, but its rows do only if their size allows. The backend loops over a
batch, and appends the expression of a FusedConv, so a template must not `return`, except with a
status if `can_fail`. Another core may be computing the neighbouring rows or channels, so a kernel
must not even store back what it found there.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from onnx2mcu.ir.graph import Node, Op, Origin, Tensor
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Target, Work


@dataclass(frozen=True)
class Request:
    op: Op
    """For a FusedConv, its Conv."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    target: Target
    rows: int
    """No call has more. A kernel's Work is that of the whole layer, in calls of so many."""
    channels: range | None = None
    """If set, only kernels for just these output channels are of use. See Kernel.channels."""

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def y(self) -> Tensor:
        return self.outputs[0]

    @property
    def node(self) -> Node:
        """For asking ir.rows."""
        return Node(self.op, self.inputs, self.outputs, Origin(""))


@dataclass(frozen=True)
class Routine:
    """Static code at file scope, whose template sees `params` and the `name` to define.

    Routines that render alike are written once for the whole model.
    """

    template: str
    params: Mapping[str, Any] = field(default_factory=dict)
    code_bytes: int = 0


@dataclass(frozen=True)
class Packed:
    """A constant that is made only if its kernel is chosen."""

    pack: Callable[[], Array]
    layout: str
    """What lies where in it, for the comment above the array."""


@dataclass(frozen=True)
class Kernel:
    template: str
    """Its path below templates/kernels/, without `.c.j2`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Array | Packed] = field(default_factory=dict)
    """Flat const arrays in flash, aligned to Needs.align or to their element."""
    routines: Mapping[str, Routine] = field(default_factory=dict)
    headers: tuple[str, ...] = ()
    """Files of runtime_c/ that it needs, beyond onnx2mcu_math.h."""
    _: KW_ONLY
    work: Work
    """Of the whole layer; of one image, if the backend loops over a batch."""
    needs: Needs = field(default_factory=Needs)
    name: str = ""
    """For the layer's comment and the report, where the template's path says too little."""
    can_fail: bool = False
    channels: range | None = None
    """The output channels that it computes, if it was asked for some and leaves the others be."""
    halves: tuple["Kernel", ...] = ()
    """What two cores run as Needs.halving says: a kernel for each, or one for both."""
    finish: "Kernel | None" = None
    """For a FusedConv's expression, as an Elementwise in place. By default it is a plain loop."""

    @property
    def label(self) -> str:
        return self.name or self.template


Family = Callable[[Request], Iterator[Kernel]]
