"""Rewrites that keep a graph's result, and make it cheaper to run."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.rewrite import everywhere
from onnx2mcu.passes.choose_layouts import choose_layouts
from onnx2mcu.passes.fold_predecessors import fold_predecessors
from onnx2mcu.passes.fold_successors import fold_successors
from onnx2mcu.passes.fuse_elementwise import fuse_chains, fuse_clamped_sums, fuse_functions
from onnx2mcu.passes.fuse_residuals import fuse_residuals
from onnx2mcu.passes.ports import with_channels_last, with_states
from onnx2mcu.passes.prune_channels import prune_channels
from onnx2mcu.passes.share import share
from onnx2mcu.passes.simplify import simplify
from onnx2mcu.passes.trim_kernels import trim_kernels
from onnx2mcu.passes.trim_recurrences import trim_recurrences

__all__ = ["finish", "prepare", "with_channels_last", "with_states"]

Pass = Callable[[Graph], Graph]

PREPARE: Sequence[Pass] = (
    simplify,
    choose_layouts,
    trim_recurrences,
    simplify,
    share,
    fold_successors,
    partial(fold_predecessors, keep_input_scalers=True),
    trim_kernels,
    fuse_functions,
    fuse_clamped_sums,
)
FINISH: Sequence[Pass] = (
    simplify,
    share,
    fold_successors,
    partial(fold_predecessors, keep_input_scalers=False),
    prune_channels,
    fuse_chains,
    fuse_residuals,
)


def prepare(graph: Graph) -> Graph:
    """Before quantization: channels-last layouts, and layers as whole as a quantizer wants them."""
    return _run(PREPARE, graph)


def finish(graph: Graph) -> Graph:
    """After quantization, if there is any. Integer results keep their bits."""
    return _run(FINISH, graph)


def _run(passes: Sequence[Pass], graph: Graph) -> Graph:
    return everywhere(graph, lambda part: reduce(lambda done, step: step(done), passes, part))
