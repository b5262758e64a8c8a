"""Operators that only move values. The file states each output's shape, which most rely on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.step import Step, translates
from onnx2mcu.frontend.tflite.writer import zeros_of

_BEFORE_ALL = np.iinfo(np.int64).min


@translates("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(step: Step) -> None:
    """It copies bytes, whatever scale its output claims."""
    moved = step.writer.reshape(step.real(), step.output.shape)
    step.writer.put_stored(step.output, step.writer.quantized(moved, step.input()))


@translates("TRANSPOSE")
def transpose(step: Step) -> str:
    rank = step.input().rank
    return step.writer.transpose(step.real(), *(step.axis(x, rank) for x in step.integers(1, rank)))


def _known(step: Step, values: Sequence[int] | np.ndarray) -> None:
    data = np.asarray(values, step.output.dtype)
    step.writer.put_constant(step.output, replace(step.output, shape=data.shape, data=data))


@translates("SHAPE")
def shape(step: Step) -> None:
    _known(step, step.input().shape)


@translates("ZEROS_LIKE")
def zeros_like(step: Step) -> None:
    _known(step, zeros_of(step.output))


@translates("BROADCAST_ARGS")
def broadcast_shapes(step: Step) -> None:
    _known(step, np.broadcast_shapes(step.integers(0), step.integers(1)))


@translates("BROADCAST_TO", "FILL")
def broadcast(step: Step) -> str:
    x = step.real(int(step.operator.name == "FILL"))
    return step.writer.node("Expand", x, step.writer.constant(step.output.shape))


@translates("TILE")
def tile(step: Step) -> str:
    return step.writer.node("Tile", step.real(), step.writer.constant(step.integers(1)))


@translates("CONCATENATION")
def concatenate(step: Step) -> str:
    return step.activated(step.writer.node("Concat", *step.reals(), axis=step.option("Axis")))


@translates("PACK")
def pack(step: Step) -> str:
    axis = step.axis(step.option("Axis"), step.output.rank)
    parts = (step.writer.node("Unsqueeze", x, step.writer.constant([axis])) for x in step.reals())
    return step.writer.node("Concat", *parts, axis=axis)


@translates("SPLIT", "SPLIT_V", "UNPACK")
def split(step: Step) -> None:
    name, writer = step.operator.name, step.writer
    source = step.input(int(name == "SPLIT"))
    axis = step.option("Axis") if name == "UNPACK" else step.integers(2 * (name != "SPLIT"), 1)[0]
    axis, x, start = step.axis(axis, source.rank), writer.real(source), 0
    for output in step.operator.outputs:
        stop = start + (1 if name == "UNPACK" else output.shape[axis])
        writer.put_real(output, writer.reshape(writer.sliced(x, axis, start, stop), output.shape))
        start = stop
    require(start == source.shape[axis], "its outputs do not add up to its input")


def _picked(step: Step, parts: Sequence[slice]) -> str:
    """One slice for each axis, with Python's rules for its ends."""
    writer, sizes = step.writer, step.input().shape
    ends = np.array([part.indices(size) for part, size in zip(parts, sizes, strict=True)])
    starts, stops, strides = ends.reshape(-1, 3).T
    terms = starts, np.where(stops < 0, _BEFORE_ALL, stops), np.arange(len(sizes)), strides
    picked = writer.node("Slice", step.real(), *map(writer.constant, terms))
    return writer.reshape(picked, step.output.shape)


@translates("SLICE")
def slice_by_sizes(step: Step) -> str:
    starts = step.integers(1, step.input().rank)
    return _picked(step, [slice(a, a + n) for a, n in zip(starts, step.output.shape, strict=True)])


@translates("STRIDED_SLICE")
def strided_slice(step: Step) -> str:
    starts, rank = step.integers(1), step.input().rank
    stops, strides = (step.integers(position, len(starts)) for position in (2, 3))
    require(all(strides), "a stride must not be 0")
    parts: list[slice] = []
    gap = None
    for place, (start, stop, stride) in enumerate(zip(starts, stops, strides, strict=True)):
        is_set = {
            mask: step.option(f"{mask}Mask") >> place & 1
            for mask in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
        }
        first = None if is_set["Begin"] else start
        if is_set["Ellipsis"]:
            gap = len(parts)
        elif is_set["ShrinkAxis"] and not is_set["NewAxis"]:
            parts.append(slice(first, (first or 0) + 1 or None))
        elif not is_set["NewAxis"]:
            last = start + stop if step.option("Offset") else stop
            parts.append(slice(first, None if is_set["End"] else last, stride))
    gap = len(parts) if gap is None else gap
    return _picked(step, [*parts[:gap], *[slice(None)] * (rank - len(parts)), *parts[gap:]])


@translates("REVERSE_V2")
def reverse(step: Step) -> str:
    rank = step.input().rank
    axes = {step.axis(axis, rank) for axis in step.integers(1)}
    return _picked(step, [slice(None, None, -1 if axis in axes else 1) for axis in range(rank)])


def _padded(step: Step, widths: Sequence[int], *value: str, mode: str = "constant") -> str:
    """`widths` are before and after, axis by axis."""
    pads = step.writer.constant([*widths[::2], *widths[1::2]])
    return step.writer.node("Pad", step.real(), pads, *value, mode=mode)


@translates("PAD", "PADV2")
def pad(step: Step) -> str:
    value = [] if step.optional(2) is None else [step.writer.reshape(step.real(2), ())]
    return _padded(step, step.integers(1, 2 * step.input().rank), *value)


@translates("MIRROR_PAD")
def mirror_pad(step: Step) -> str:
    widths, x = step.integers(1, 2 * step.input().rank), step.real()
    mode = "symmetric" if step.option("Mode") else "reflect"
    for axis, size in enumerate(step.input().shape):
        own = widths[2 * axis : 2 * axis + 2]
        require(min(own) >= 0 and max(own) <= size, f"pads {own} do not fit {size} values")
        if any(own):
            picks = np.pad(np.arange(size), own, mode)  # type: ignore[call-overload]
            x = step.writer.node("Gather", x, step.writer.constant(picks), axis=axis)
    return x


@translates("GATHER")
def gather(step: Step) -> str:
    axis, indices = (
        step.axis(step.option("Axis"), step.input().rank),
        step.writer.stored(step.input(1)),
    )
    batch = step.input(1).shape[: step.option("BatchDims")]
    require(set(batch) <= {1}, "batch dimensions above 1 are not supported")
    gathered = step.writer.node("Gather", step.real(), indices, axis=axis)
    return step.writer.reshape(gathered, step.output.shape)


@translates("EMBEDDING_LOOKUP")
def look_up(step: Step) -> str:
    return step.writer.node("Gather", step.real(1), step.writer.stored(step.input()))


@translates("GATHER_ND")
def gather_by_coordinates(step: Step) -> str:
    indices = step.writer.node("Cast", step.writer.stored(step.input(1)), to=TensorProto.INT64)
    return step.writer.node("GatherND", step.real(), indices)


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def rearrange(step: Step) -> str:
    op = "DepthToSpace" if step.operator.name == "DEPTH_TO_SPACE" else "SpaceToDepth"
    image = step.writer.transpose(step.real(), 0, 3, 1, 2)
    image = step.writer.node(op, image, blocksize=step.option("BlockSize"))
    return step.writer.transpose(image, 0, 2, 3, 1)


def _blocks(step: Step) -> tuple[list[int], list[int]]:
    """The block's sizes, and the widths before and after each axis that is cut into blocks."""
    blocks = step.integers(1, step.input().rank - 2)
    require(min(blocks, default=0) >= 1, f"the block {blocks} must be at least 1")
    return blocks, step.integers(2, 2 * len(blocks))


@translates("SPACE_TO_BATCH_ND")
def space_to_batch(step: Step) -> str:
    writer, (blocks, widths) = step.writer, _blocks(step)
    batch, *_, channels = step.input().shape
    cut = [n for pair in zip(step.output.shape[1:-1], blocks, strict=True) for n in pair]
    x = writer.reshape(_padded(step, [0, 0, *widths, 0, 0]), (batch, *cut, channels))
    last = len(cut) + 1
    x = writer.transpose(x, *range(2, last, 2), 0, *range(1, last, 2), last)
    return writer.reshape(x, step.output.shape)


@translates("BATCH_TO_SPACE_ND")
def batch_to_space(step: Step) -> str:
    writer, (blocks, crops) = step.writer, _blocks(step)
    (_, *sizes, channels), batch, count = step.input().shape, step.output.shape[0], len(blocks)
    x = writer.reshape(step.real(), (*blocks, batch, *sizes, channels))
    pairs = (axis for place in range(count) for axis in (count + 1 + place, place))
    x = writer.transpose(x, count, *pairs, 2 * count + 1)
    x = writer.reshape(x, (batch, *np.multiply(sizes, blocks).tolist(), channels))
    for axis, start in enumerate(crops[::2], 1):
        x = writer.sliced(x, axis, start, start + step.output.shape[axis])
    return x
