"""Rewrites that keep a graph's result, and make it cheaper to run."""

from collections.abc import Sequence
from functools import partial, reduce

from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.rewrite import everywhere
from onnx2mcu.passes.box_heads import BoxHead, with_boxes
from onnx2mcu.passes.choose_layouts import choose_layouts
from onnx2mcu.passes.conditions import BARE_CONVS, LAID_OUT, NO_IDLE_COPIES, SHARED, Pass, in_order
from onnx2mcu.passes.fold_predecessors import fold_predecessors
from onnx2mcu.passes.fold_successors import fold_successors
from onnx2mcu.passes.frame_prefix import image_input, with_frame, with_image_last
from onnx2mcu.passes.fuse_elementwise import fuse_chains, fuse_clamped_sums, fuse_functions
from onnx2mcu.passes.fuse_residuals import fuse_residuals
from onnx2mcu.passes.join_trees import join_trees
from onnx2mcu.passes.pad_channels import pad_channels
from onnx2mcu.passes.ports import with_channels_last, with_states
from onnx2mcu.passes.positions import check_steps, for_each_call, streams_of
from onnx2mcu.passes.prune_channels import prune_channels
from onnx2mcu.passes.share import share
from onnx2mcu.passes.simplify import simplify
from onnx2mcu.passes.spectra import fuse_spectra
from onnx2mcu.passes.trim_kernels import trim_kernels
from onnx2mcu.passes.trim_recurrences import trim_recurrences

__all__ = [
    "BoxHead",
    "check_steps",
    "finish",
    "for_each_call",
    "image_input",
    "pad_channels",
    "prepare",
    "streams_of",
    "with_boxes",
    "with_channels_last",
    "with_frame",
    "with_image_last",
    "with_states",
]  # fmt: skip

# A fold looks at a Conv's neighbour, so no copy may stand between them. Rewritten nodes may turn
# out equal, so most passes spoil SHARED.
_ADJACENT = (BARE_CONVS, LAID_OUT, NO_IDLE_COPIES)
_SIMPLIFY = Pass(simplify, ensures=[NO_IDLE_COPIES], spoils=[SHARED])
_SHARE = Pass(share, ensures=[SHARED])
_FOLD_SUCCESSORS = Pass(fold_successors, requires=[*_ADJACENT, SHARED], spoils=[SHARED])

PREPARE = in_order(
    [BARE_CONVS],
    Pass(join_trees, spoils=[SHARED]),
    _SIMPLIFY,
    Pass(
        choose_layouts, requires=[BARE_CONVS], ensures=[LAID_OUT], spoils=[NO_IDLE_COPIES, SHARED]
    ),
    Pass(trim_recurrences, requires=[LAID_OUT], spoils=[NO_IDLE_COPIES, SHARED]),
    _SIMPLIFY,
    _SHARE,
    Pass(fuse_spectra, requires=[*_ADJACENT, SHARED], spoils=[SHARED]),
    _SHARE,
    _FOLD_SUCCESSORS,
    Pass(partial(fold_predecessors, keep_input_scalers=True), requires=_ADJACENT, spoils=[SHARED]),
    Pass(trim_kernels, requires=[BARE_CONVS], spoils=[SHARED]),
    Pass(fuse_functions, requires=[LAID_OUT], spoils=[SHARED]),
    Pass(fuse_clamped_sums, requires=[LAID_OUT], spoils=[SHARED]),
)
FINISH = in_order(
    [BARE_CONVS, LAID_OUT],
    _SIMPLIFY,
    _SHARE,
    _FOLD_SUCCESSORS,
    Pass(partial(fold_predecessors, keep_input_scalers=False), requires=_ADJACENT, spoils=[SHARED]),
    Pass(prune_channels, requires=[BARE_CONVS], spoils=[NO_IDLE_COPIES, SHARED]),
    Pass(fuse_chains, requires=[LAID_OUT], spoils=[SHARED]),
    Pass(fuse_residuals, requires=[BARE_CONVS], spoils=[BARE_CONVS, SHARED]),
)


def prepare(graph: Graph) -> Graph:
    """Before quantization: channels-last layouts, and layers as whole as a quantizer wants them."""
    return _run(PREPARE, graph)


def finish(graph: Graph) -> Graph:
    """After quantization, if there is any. Integer results keep their bits."""
    return _run(FINISH, graph)


def _run(passes: Sequence[Pass], graph: Graph) -> Graph:
    return everywhere(graph, lambda part: reduce(lambda done, step: step(done), passes, part))
