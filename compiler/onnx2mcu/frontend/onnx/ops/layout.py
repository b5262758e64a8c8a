"""Operators that change a tensor's shape or the order of its elements."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axes
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Concat
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.types import Array


@lowers("Reshape", note="Constant shape")
def _reshape(node: OnnxNode) -> Tensor:
    x, asked = node.input(0), node.known_ints(1, "the shape")
    about = f"shape {list(x.shape)} cannot become {asked}"
    require(min(asked, default=0) >= -1, f"{about}: a size must be at least -1")
    require(asked.count(-1) <= 1, f"{about}: only one size may be -1")
    shape = asked
    if not node.flag("allowzero"):
        require(0 not in asked[x.rank :], f"{about}: a 0 copies a size that the input lacks")
        shape = [size or x.shape[axis] for axis, size in enumerate(asked)]
    rest = abs(math.prod(shape))
    if rest:
        shape = [x.size // rest if size == -1 else size for size in shape]
    require(
        -1 not in shape and math.prod(shape) == x.size,
        f"{about}: it must keep its {x.size} elements",
    )
    return node.builder.reshape(x, shape)


@lowers("Flatten")
def _flatten(node: OnnxNode) -> Tensor:
    x, axis = node.input(0), node.integer("axis", 1)
    require(abs(axis) <= x.rank, f"axis {axis} is out of range for shape {list(x.shape)}")
    return node.builder.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze", note="Constant axes")
def _squeeze(node: OnnxNode) -> Tensor:
    x = node.input(0)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = checked_axes(node.moved_ints("axes", 1) or ones, x.rank)
    require(set(axes) <= set(ones), f"axes {axes} of shape {list(x.shape)} must have size 1")
    return node.builder.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@lowers("Unsqueeze", note="Constant axes")
def _unsqueeze(node: OnnxNode) -> Tensor:
    x = node.input(0)
    axes = node.known_ints(1, "axes") if node.has_input(1) else node.ints("axes")
    shape = list(x.shape)
    for axis in sorted(checked_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return node.builder.reshape(x, shape)


@lowers("Transpose")
def _transpose(node: OnnxNode) -> Tensor:
    x = node.input(0)
    return node.builder.transpose(x, node.ints("perm", range(x.rank)[::-1]))


@lowers("Expand", note="Constant shape")
def _expand(node: OnnxNode) -> Tensor:
    x, asked = node.input(0), node.known_ints(1, "the shape")
    rank = max(x.rank, len(asked))
    pairs = list(zip(*([1] * (rank - len(s)) + list(s) for s in (x.shape, asked)), strict=True))
    require(
        all(want >= 0 and (have == want or 1 in (have, want)) for have, want in pairs),
        f"shape {list(x.shape)} does not broadcast with {asked}: "
        "counted from the last, sizes must be equal or 1",
    )
    return node.builder.expand(x, [want if have == 1 else have for have, want in pairs])


@lowers("Tile", note="Constant repeats")
def _tile(node: OnnxNode) -> Tensor:
    builder, x, repeats = node.builder, node.input(0), node.known_ints(1, "repeats")
    require(
        len(repeats) == x.rank and min(repeats, default=0) >= 0,
        f"repeats {repeats} must give a count of at least 0 for each axis of {list(x.shape)}",
    )
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    check_shape(shape)
    source, copies = [], []
    for size, count in zip(x.shape, repeats, strict=True):
        source += [size] if count == 1 else [1, size]
        copies += [size] if count == 1 else [count, size]
    return builder.reshape(builder.expand(builder.reshape(x, source), copies), shape)


def concatenated(node: OnnxNode, parts: list[Tensor]) -> Tensor:
    # PyTorch passes an empty vector beside tensors of any rank.
    parts = [part for part in parts if part.shape != (0,)] or parts
    axis = node.axis(parts[0])
    Concat(axis).infer(*(part.type for part in parts))
    return node.builder.concat(parts, axis)


@lowers("Concat")
def _concat(node: OnnxNode) -> Tensor:
    return concatenated(node, node.all_inputs())


@lowers("Split", note="Constant sizes")
def _split(node: OnnxNode) -> list[Tensor]:
    x, count = node.input(0), len(node.wanted)
    axis, sizes = node.axis(x, 0), node.moved_ints("split", 1)
    size = x.shape[axis]
    parts = node.integer("num_outputs", count)
    require(parts == count, f"num_outputs is {parts}, but the node has {count} outputs")
    if not sizes:
        require(
            node.opset >= 18 or size % count == 0,
            f"axis {axis} of size {size} does not split into {count} equal parts",
        )
        each = -(-size // count)
        sizes = [min(each, max(size - each * index, 0)) for index in range(count)]
    require(
        len(sizes) == count and min(sizes) >= 0 and sum(sizes) == size,
        f"split {sizes} must give {count} sizes whose sum is {size}, the size of axis {axis}",
    )
    return node.builder.split(x, axis, sizes)


def _image(node: OnnxNode) -> tuple[Tensor, int, bool]:
    x = node.input(0)
    require(x.rank == 4, f"its input must be [N, C, H, W], not shape {list(x.shape)}")
    return x, node.integer("blocksize", least=1), node.choice("mode", "DCR", "CRD") == "DCR"


@lowers("DepthToSpace")
def _depth_to_space(node: OnnxNode) -> Tensor:
    (x, block, block_first), builder = _image(node), node.builder
    batch, channels, rows, columns = x.shape
    depth, rest = divmod(channels, block * block)
    require(not rest, f"the square of blocksize {block} must divide the {channels} channels")
    inner = (block, block, depth) if block_first else (depth, block, block)
    x = builder.reshape(x, (batch, *inner, rows, columns))
    x = builder.transpose(x, (0, 3, 4, 1, 5, 2) if block_first else (0, 1, 4, 2, 5, 3))
    return builder.reshape(x, (batch, depth, rows * block, columns * block))


@lowers("SpaceToDepth")
def _space_to_depth(node: OnnxNode) -> Tensor:
    (x, block, block_first), builder = _image(node), node.builder
    batch, channels, rows, columns = x.shape
    require(
        rows % block == columns % block == 0,
        f"blocksize {block} must divide the {rows} rows and {columns} columns",
    )
    x = builder.reshape(x, (batch, channels, rows // block, block, columns // block, block))
    x = builder.transpose(x, (0, 3, 5, 1, 2, 4) if block_first else (0, 1, 3, 5, 2, 4))
    return builder.reshape(x, (batch, channels * block * block, rows // block, columns // block))


@lowers("Pad", note="Constant pads and axes")
def _pad(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0)
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    before, after = _pad_widths(node, x)
    kept = {}
    for axis, size in enumerate(x.shape):
        start, stop = max(-before[axis], 0), size + min(after[axis], 0)
        total = before[axis] + size + after[axis]
        kept[axis] = range(start, stop)
        before[axis] = min(max(before[axis], 0), total)
        after[axis] = total - before[axis] - len(kept[axis])
    x = builder.slice(x, kept)
    if mode == "constant":
        return _pad_with_value(node, x, before, after)
    for axis, size in enumerate(x.shape):
        if before[axis] or after[axis]:
            require(size, f"mode {mode} cannot pad axis {axis}, which is empty")
            require(
                mode != "reflect" or max(before[axis], after[axis]) < size,
                f"reflect pads {[before[axis], after[axis]]} must be less than {size}, "
                f"the size of axis {axis}",
            )
            x = builder.take(x, axis, _sources(mode, size, before[axis], after[axis]))
    return x


def _pad_widths(node: OnnxNode, x: Tensor) -> tuple[list[int], list[int]]:
    pads = node.known_ints(1, "pads") if node.has_input(1) else node.ints("pads")
    named = node.known_ints(3, "axes") if node.has_input(3) else range(x.rank)
    axes = checked_axes(named, x.rank)
    require(len(pads) == 2 * len(axes), f"pads {pads} must hold 2 values for each of axes {axes}")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, first, last in zip(axes, pads, pads[len(axes) :], strict=False):
        before[axis], after[axis] = first, last
    shape = [sum(parts) for parts in zip(before, x.shape, after, strict=True)]
    require(min(shape, default=0) >= 0, f"pads {pads} cut more than shape {list(x.shape)} holds")
    check_shape(shape)
    return before, after


def _sources(mode: str, size: int, before: int, after: int) -> Array:
    """For each position of a padded axis, the input's position that it copies."""
    positions = np.arange(-before, size + after)
    if mode == "wrap":
        return positions % size
    if mode == "edge":
        return np.clip(positions, 0, size - 1)
    return np.asarray(size - 1 - np.abs(size - 1 - np.abs(positions)))


def _pad_with_value(node: OnnxNode, x: Tensor, before: list[int], after: list[int]) -> Tensor:
    builder, value = node.builder, node.optional(2)
    if value is None or not value.size:
        return builder.pad(x, before, after, node.number("value", 0, finite=False) or 0)
    require(value.size == 1, f"constant_value must be one value, not shape {list(value.shape)}")
    if value.data is not None:
        return builder.pad(x, before, after, value.data.item())
    value = builder.reshape(value, ())
    for axis in range(x.rank):
        first, last = (
            builder.expand(value, with_size(x.shape, axis, widths[axis]))
            for widths in (before, after)
        )
        x = builder.concat([first, x, last], axis)
    return x
