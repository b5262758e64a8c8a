"""Layers that make a model's image input from a camera's frame, in integers and row by row.

They give the very bytes that data/frames.py gets from Pillow.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from onnx2mcu.data.images import ImageLayout, fitting, layout_of
from onnx2mcu.data.pixels import RGB565_MASKS, YUV_BITS, YUV_TO_RGB, YUV_ZEROS
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.model import Frame, Model, Port
from onnx2mcu.ir.types import FLOAT, INT32, UINT8, UINT16, Array
from onnx2mcu.passes.ports import with_ports_last
from onnx2mcu.text import printable

_WEIGHT_BITS = 22
"""Of Pillow's resize."""
_GREY_BITS, _GREY_WEIGHTS = 16, (19595, 38470, 7471)
"""Of Pillow's conversion to mode L."""
_FIELD_BITS = 23
_ROWS, _COLUMNS = 1, 2


def image_input(model: Model) -> int:
    """The position of the input that a frame feeds."""
    layouts, reasons = {}, []
    for index in model.public_inputs:
        try:
            layouts[index] = layout_of(model.inputs[index])
        except InputError:
            reasons.append(str(list(model.inputs[index].shape)))
    images = [index for index in layouts if len(model.inputs[index].shape) > 2] or list(layouts)
    require(images, f"--frame needs an image input, but the inputs are {', '.join(reasons)}.")
    names = ", ".join(f"'{printable(model.inputs[index].name)}'" for index in images)
    require(len(images) == 1, f"--frame feeds one image input, but the model has these: {names}.")
    return images[0]


def with_image_last(model: Model) -> Model:
    """With its image input in a frame's order of axes."""
    port = model.inputs[index := image_input(model)]
    is_turned = layout_of(port).channels_first and len(port.shape) == 4
    return with_ports_last(model, {index}, set()) if is_turned else model


def with_frame(model: Model, port: Port) -> Model:
    """A finished model that takes the frame `port` in place of the input of that name."""
    assert port.frame is not None
    index = [each.name for each in model.inputs].index(port.name)
    frame, graph, builder = port.frame, model.graph, Builder()
    old, layout = graph.inputs[index], layout_of(frame.source)
    given = Tensor(port.shape, port.dtype, by_address=True)
    builder.origin = Origin("frame.unpack")
    pixels = _unpacked(builder, given, frame, layout.channels)
    builder.origin = Origin("frame.resize")
    pixels = _resized(builder, pixels, frame, layout)
    builder.origin = Origin("frame.normalize")
    if frame.pixels[:3] == frame.channel_order[::-1] and _is_plain(frame) and pixels.shape[3] > 1:
        pixels = builder.add(ops.Slice((0, 0, 0, 2), (1, 1, 1, -1), pixels.shape), pixels)
    new = {old: _stored(builder, pixels, frame, model.inputs[index], old)}
    for node in graph.nodes:
        new.update({y: replace(y) for y in node.outputs})
        inputs, outputs = (tuple(new.get(x, x) for x in xs) for xs in (node.inputs, node.outputs))
        builder.nodes.append(Node(node.op, inputs, outputs, node.origin))
    framed = Graph(
        tuple(given if x is old else x for x in graph.inputs),
        tuple(builder.nodes),
        tuple(new.get(y, y) for y in graph.outputs),
    )
    ports = (*model.inputs[:index], port, *model.inputs[index + 1 :])
    return replace(model, graph=framed, inputs=ports)


def _is_plain(frame: Frame) -> bool:
    """Each colour is a byte."""
    return frame.pixels in ("rgb888", "bgr888")


def _byte(builder: Builder, x: Tensor, position: int) -> Tensor:
    return builder.add(ops.Slice((0, 0, 0, position), (1, 1, 1, 1), (*x.shape[:3], 1)), x)


def _unpacked(builder: Builder, x: Tensor, frame: Frame, channels: int) -> Tensor:
    """Grey, if the frame or the model is. Colours that are worked out are in the model's order."""
    if frame.pixels == "gray":
        return x
    order = slice(None, None, -1 if frame.channel_order == "bgr" else 1)
    if frame.pixels == "yuv422":
        return _from_yuv(builder, x, YUV_TO_RGB[order] if channels > 1 else YUV_TO_RGB[:1, :1])
    if _is_plain(frame):
        if channels > 1:
            return x
        colours = [_byte(builder, x, frame.pixels.index(colour)) for colour in "rgb"]
        return builder.map(_grey, *colours)
    words = builder.map(_word, _byte(builder, x, 0), _byte(builder, x, 1))
    gains = np.rint(255 * 2**_FIELD_BITS / RGB565_MASKS).astype(INT32)
    if channels > 1:
        tables = (constant(table[order], INT32) for table in (RGB565_MASKS, gains))
        return builder.map(_field, words, *tables)
    fields = list(zip(RGB565_MASKS.tolist(), gains.tolist(), strict=True))
    return builder.map(lambda word: _grey(*(_field(word, *field) for field in fields)), words)


def _word(high: ex.Expr, low: ex.Expr) -> ex.Expr:
    return ex.call("or", ex.call("shl", ex.cast(high, UINT16), 8), ex.cast(low, UINT16))


def _rounded(total: ex.Expr, bits: int) -> ex.Expr:
    return ex.call("shr", ex.call("add", total, 1 << bits - 1), bits)


def _field(word: ex.Expr, mask: ex.Expr | int, gain: ex.Expr | int) -> ex.Expr:
    field = ex.call("and", ex.cast(word, INT32), mask)
    return ex.cast(_rounded(ex.call("mul", field, gain), _FIELD_BITS), UINT8)


def _weighted(values: tuple[ex.Expr, ...], weights: tuple[ex.Expr | int, ...]) -> ex.Expr:
    terms = [ex.call("mul", ex.cast(x, INT32), w) for x, w in zip(values, weights, strict=True)]
    return reduce(lambda total, term: ex.call("add", total, term), terms)


def _grey(*colours: ex.Expr) -> ex.Expr:
    return ex.cast(_rounded(_weighted(colours, _GREY_WEIGHTS), _GREY_BITS), UINT8)


def _from_yuv(builder: Builder, x: Tensor, matrix: Array) -> Tensor:
    """`matrix` has a row for each colour, and a column for Y and, unless it is grey, U and V."""
    count, (_, rows, columns, _) = matrix.shape[1], x.shape
    planes = [_byte(builder, x, 0)]
    for start in range(count - 1):
        halves = ops.Slice((0, 0, start, 1), (1, 1, 2, 1), (1, rows, columns // 2, 1))
        twice = constant(np.arange(columns) // 2, INT32)
        planes.append(builder.add(ops.Gather(_COLUMNS), builder.add(halves, x), twice))

    def colour(offset: ex.Expr, *args: ex.Expr) -> ex.Expr:
        total = ex.call("add", _weighted(args[:count], args[count:]), offset)
        return ex.cast(ex.clamp(ex.call("shr", total, YUV_BITS), 0, 255), UINT8)

    offsets = constant((1 << YUV_BITS - 1) - matrix @ YUV_ZEROS[:count], INT32)
    weights = (constant(np.unique(w) if np.ptp(w) == 0 else w, INT32) for w in matrix.T)
    return builder.map(colour, offsets, *planes, *weights)


def _resized(builder: Builder, x: Tensor, frame: Frame, layout: ImageLayout) -> Tensor:
    """Columns first, and rounded to bytes after each axis, as data/images.py does it."""
    spans, size = fitting((frame.width, frame.height), layout.size, frame.resize)
    for axis, count, span in zip((_COLUMNS, _ROWS), size, spans, strict=True):
        indices, weights = _taps(x.shape[axis], span, count)
        if count != x.shape[axis] or indices.shape[1] > 1:
            x = builder.add(ops.Resample(axis, indices, weights, _WEIGHT_BITS), x)
    if size == layout.size:
        return x
    gaps = (0, layout.height - size[1], layout.width - size[0], 0)
    before = tuple(round(gap / 2) for gap in gaps)
    return builder.add(ops.Pad(before, tuple(np.subtract(gaps, before).tolist())), x)


def _taps(size: int, span: float, count: int) -> tuple[Array, Array]:
    """Adjacent indices and their weights, for `count` pixels from the middle `span` of `size`.

    The filter is a triangle. When it shrinks, it widens to cover every pixel.
    """
    start, stop = np.array([(size - span) / 2, (size - span) / 2 + span], FLOAT)
    step = float(stop - start) / count
    centres = float(start) + (np.arange(count) + 0.5) * step
    distances = np.abs(np.arange(size) - centres[:, None] + 0.5) / max(step, 1)
    shares = np.maximum(1 - distances, 0)
    weights = (shares / shares.sum(1, keepdims=True) * 2**_WEIGHT_BITS + 0.5).astype(INT32)
    taps = int(np.count_nonzero(weights, 1).max())
    indices = np.add.outer(np.minimum((weights > 0).argmax(1), size - taps), np.arange(taps))
    return indices, np.take_along_axis(weights, indices, 1)


def _stored(builder: Builder, pixels: Tensor, frame: Frame, port: Port, like: Tensor) -> Tensor:
    """The model's input as the arena holds it, from a table of each channel's 256 levels."""
    layout, quant = layout_of(frame.source), port.quant
    levels, late = frame.levels.astype(port.dtype), None
    if quant is not None and quant.axis is not None and like.dtype != port.dtype:
        is_last = quant.axis == like.rank - 1 and like.shape[-1] == layout.channels
        if is_last and not layout.channels_first:
            port = replace(port, quant=replace(quant, axis=1))
        else:  # A table for each pixel would be too large.
            late = ops.Quantize(quant, like.dtype)
    tables = levels.astype(FLOAT) if late else port.to_stored(levels, like.dtype)
    is_shared = pixels.shape[3] == layout.channels and np.all(tables == tables[:, :1])
    tables = tables[:, :1] if is_shared else tables

    def value(level: ex.Expr, start: ex.Expr) -> ex.Expr:
        index = ex.cast(level, INT32)
        return ex.lookup(tables.T.ravel(), index if is_shared else ex.call("add", index, start))

    starts = constant(256 * np.arange(tables.shape[1]), INT32)
    is_done = not late and like.shape == (*pixels.shape[:3], layout.channels)
    x = builder.map(value, pixels, starts, quant=like.quant if is_done else None)
    if layout.channels_first:
        x = builder.transpose(x, (0, 3, 1, 2))
    x = builder.reshape(x, like.shape)
    return builder.add(late, x, quant=like.quant) if late else x
