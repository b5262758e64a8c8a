"""The encoders of categories in ai.onnx.ml."""

from functools import reduce

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, Value, Words, words_of
from onnx2mcu.frontend.onnx.ops import reductions
from onnx2mcu.frontend.onnx.ops.formulas import add, equal, less, sub
from onnx2mcu.frontend.onnx.ops.indexing import gather, guarded
from onnx2mcu.frontend.onnx.registry import ML, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, literal, lookup, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array

_TEXT_INPUT = "the C takes no strings. Number the categories before training"
_UNKNOWN_NAME = "_Unused"


@lowers("OneHotEncoder", domain=ML, note="Numbers. With `zeros` 0, an unknown one gives a status")
def _one_hot_encoder(node: OnnxNode) -> Tensor:
    require(not node.strings("cats_strings"), f"its categories are strings, and {_TEXT_INPUT}")
    builder, x, categories = node.builder, node.input(0), node.ints("cats_int64s")
    require(categories, "it has no categories")

    def is_hot(value: Expr, category: Expr) -> Expr:
        found = equal(cast(value, INT64), category)
        # A cast makes 0 of NaN, which is no category.
        return call("and", found, equal(value, value)) if x.dtype == FLOAT else found

    hot = builder.map(is_hot, builder.reshape(x, (*x.shape, 1)), constant(categories, INT64))
    if not node.flag("zeros", True):
        hot = guarded(builder, hot, reductions.reduce("max", builder, hot, [x.rank]))
    return builder.cast(hot, FLOAT)


def _searched(key: Expr, keys: Array, values: Array, default: Expr) -> Expr:
    """The value of `key` among sorted `keys`, by a table or by halving."""
    if key.dtype != FLOAT and (span := int(keys[-1]) - int(keys[0]) + 1) <= 4 * len(keys):
        table = np.full(span + 1, default.value, values.dtype)
        table[keys - keys[0]] = values
        inside = call("and", call("less_equal", keys[0], key), call("less_equal", key, keys[-1]))
        return lookup(table, where(inside, cast(sub(key, keys[0]), INT32), span))
    depth = (len(keys) - 1).bit_length()
    keys, values = (np.pad(x, (0, (1 << depth) - len(x)), "edge") for x in (keys, values))

    def halve(start: Expr, bit: int) -> Expr:
        middle = add(start, 1 << bit)
        return where(less(key, lookup(keys, middle)), start, middle)

    found = reduce(halve, reversed(range(depth)), literal(0, INT32))
    return where(equal(key, lookup(keys, found)), lookup(values, found), default)


def _mapped(builder: OnnxBuilder, x: Tensor, keys: Array, values: Array) -> Tensor:
    """`values` ends with the default. A key that is listed twice has its first value."""
    require(keys.dtype == x.dtype, f"its keys are {keys.dtype.name}, and its input {x.dtype.name}")
    distinct, places = np.unique(keys, return_index=True)
    is_number = distinct == distinct

    def formula(key: Expr) -> Expr:
        result = default = literal(values[-1], values.dtype)
        if is_number.any():
            result = _searched(key, distinct[is_number], values[places[is_number]], default)
        if is_number.all():
            return result
        return where(equal(key, key), result, literal(values[places[-1]], values.dtype))

    return builder.map(formula, x)


def _listed(node: OnnxNode, stem: str) -> Array:
    """Whichever of the attributes STEM_* is given. Strings are objects."""
    if f"{stem}_tensor" in node.attributes:
        return _tensor(node, f"{stem}_tensor")
    if strings := node.strings(f"{stem}_strings"):
        return np.array(strings, object)
    if integers := node.ints(f"{stem}_int64s", []):
        return np.array(integers, INT64)
    return np.array(node.numbers(f"{stem}_floats", finite=False), FLOAT)


def _tensor(node: OnnxNode, name: str) -> Array:
    if strings := node.attributes[name].t.string_data:
        return np.array(list(map(protos.text, strings)), object)
    return node.array(name).ravel()


def _default(node: OnnxNode, values: Array) -> object:
    if "default_tensor" in node.attributes:
        given = _tensor(node, "default_tensor")
        require(given.size == 1 and given.dtype == values.dtype, "default_tensor must be one value")
        return given[0]
    if values.dtype == object:
        return node.string("default_string", _UNKNOWN_NAME)
    if values.dtype == FLOAT:
        return node.number("default_float", -0.0, finite=False)
    return node.integer("default_int64", -1)


def _encoded(node: OnnxNode, keys: Array, values: Array) -> Value:
    builder, x, names = node.builder, node.inputs[0], None
    require(0 < len(keys) == len(values), f"it has {len(keys)} keys for {len(values)} values")
    values = np.append(values, np.array([_default(node, values)], values.dtype))
    if values.dtype == object:
        words = words_of(values.tolist(), values.shape)
        values, names = np.asarray(words.indices.data), words.names
        if values[-1] not in values[:-1]:
            values[-1], names = -1, names[:-1]  # The default names no class.
    if isinstance(x, Words):
        places = {key: place for place, key in reversed(list(enumerate(keys.tolist())))}
        table = values[[*(places.get(name, -1) for name in x.names), -1]]
        result = gather(builder, constant(table), 0, x.indices)
    elif keys.dtype == object:
        raise InputError(f"its keys are strings, and {_TEXT_INPUT}")
    else:
        result = _mapped(builder, node.input(0), keys, values)
    return result if names is None else Words(result, names)


@lowers("LabelEncoder", domain=ML, note="From numbers or class labels")
def _label_encoder(node: OnnxNode) -> Value:
    if "classes_strings" in node.attributes:
        return _between(
            node, _listed(node, "classes"), np.arange(len(node.strings("classes_strings")))
        )
    return _encoded(node, _listed(node, "keys"), _listed(node, "values"))


@lowers("CategoryMapper", domain=ML, note="From numbers or class labels")
def _category_mapper(node: OnnxNode) -> Value:
    return _between(node, _listed(node, "cats"), np.array(node.ints("cats_int64s"), INT64))


def _between(node: OnnxNode, strings: Array, numbers: Array) -> Value:
    """In whichever direction the input calls for."""
    is_text = isinstance(node.inputs[0], Words)
    return _encoded(node, strings, numbers) if is_text else _encoded(node, numbers, strings)


@lowers("FeatureVectorizer", domain=ML)
def _feature_vectorizer(node: OnnxNode) -> Tensor:
    builder, inputs, sizes = node.builder, node.all_inputs(), node.ints("inputdimensions")
    require(
        len(sizes) == len(inputs) and min(sizes) >= 0 and all(x.size for x in inputs),
        f"inputdimensions {sizes} must give a size for each of {len(inputs)} inputs, none empty",
    )
    parts = []
    for x, size in zip(inputs, sizes, strict=True):
        samples = x.shape[0] if x.rank > 1 else 1
        rows = builder.reshape(builder.cast(x, FLOAT), (samples, x.size // samples))
        kept = builder.slice(rows, {1: range(min(size, rows.shape[1]))})
        parts.append(builder.pad(kept, (0, 0), (0, size - kept.shape[1])))
    return builder.concat(parts, 1)
