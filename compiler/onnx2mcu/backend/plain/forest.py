"""Walks decision trees through a table of splits, with no float until the sums are done."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.backend.c_syntax import c_type, narrowest
from onnx2mcu.backend.kernel import Kernel, Packed, Request
from onnx2mcu.backend.plain.work import arithmetic, loops, straight
from onnx2mcu.ir.ops import Forest
from onnx2mcu.ir.plan import WORD, Needs
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array
from onnx2mcu.targets import Work

_BITS = 32
_LINE_BYTES = 32
"""What a visit draws from flash."""


@dataclass(frozen=True)
class _Field:
    """Some bits of a split's record."""

    word: int
    shift: int
    bits: int

    def __str__(self) -> str:
        return f"bits {self.shift} to {self.shift + self.bits - 1} of word {self.word}"


def _fields(key_bits: int, link_bits: int) -> list[_Field]:
    """The key, the low link and the high link, in as few words as hold them.

    A field at either end of a word takes one instruction to read, and a key counts in bytes.
    """
    key, top = _Field(1, 2, key_bits), _BITS - link_bits
    if key.shift + key.bits + link_bits <= top:
        return [key, _Field(1, top, link_bits), _Field(1, top - link_bits, link_bits)]
    if key.shift + key.bits <= top:
        return [key, _Field(1, top, link_bits), _Field(2, 0, _BITS)]
    return [key, _Field(2, 0, _BITS), _Field(3, 0, _BITS)]


def _records(limits: Array, fields: list[_Field], values: list[Array]) -> Array:
    records = np.zeros((len(limits), 1 + fields[-1].word), INT64)
    records[:, 0] = limits
    for field, value in zip(fields, values, strict=True):
        records[:, field.word] |= (value.astype(INT64) & (1 << field.bits) - 1) << field.shift
    return records.astype(INT32)


def _work(op: Forest, request: Request, keys: int, tables: list[Array]) -> Work:
    """`tables` are the splits and the leaves, of which a call reads only what it visits."""
    (splits, leaves), trees = tables, len(op.roots)
    split = replace(straight(11, 3), branches=1.5) * (op.visits / trees)
    leaf = straight(8, 1) + arithmetic(2 * leaves.shape[1], leaves.dtype, request.target)
    leaf += straight(leaves.shape[1], leaves.shape[1])
    sample = loops([keys], straight(12, 2)) + loops([trees], split + leaf)
    sample += loops([op.targets], straight(7, 1) + arithmetic(0.5, FLOAT, request.target))
    visited = round((op.visits + trees) * request.x.shape[0] * _LINE_BYTES)
    read = Work(flash_bytes=min(splits.nbytes + leaves.nbytes, visited) + WORD * trees)
    return straight(12) + loops(request.x.shape[:1], sample) + read


def forest(op: Forest, request: Request) -> Kernel:
    # A feature has two keys if some splits send NaN one way and some the other.
    sources, keys = np.unique(2 * op.features + op.nan_is_low, return_inverse=True)
    leaves, rows = np.unique(op.fixed.steps, axis=0, return_inverse=True)
    links = np.concatenate([np.arange(len(op.children)), ~rows.ravel()[::-1]])
    link_bits = max(len(op.children), len(leaves)).bit_length() + 1
    fields = _fields(max(len(sources) - 1, 1).bit_length(), link_bits)
    splits = _records(op.limits, fields, [keys, *links[op.children].T])
    key, low, high = fields
    constants: dict[str, Array | Packed] = {
        "roots": narrowest(links[op.roots]),
        "leaves": Packed(lambda: leaves, f"Distinct leaves, in units of 2^{op.fixed.exponent}."),
    }
    if len(splits):
        constants["sources"] = Packed(
            lambda: narrowest(sources), "For each key: 2 * its feature, + 1 if NaN counts as low."
        )
        constants["splits"] = Packed(
            lambda: splits,
            f"Splits of {splits.shape[1]} words. Word 0 is the limit of the key in {key}. The low "
            f"link is in {low}, and the high one in {high}. A link is a split's number, or ~leaf.",
        )
    if op.firsts.any():
        constants["firsts"] = narrowest(op.firsts)
    params = {
        "keys": len(sources),
        "key": key,
        "low": low,
        "high": high,
        "words": splits.shape[1],
        "trees": len(op.roots),
        "width": leaves.shape[1],
        "sum_type": c_type(leaves.dtype),
        "exponent": op.fixed.exponent,
    }
    needs = Needs(op.targets * leaves.itemsize + WORD * len(sources))
    work = _work(op, request, len(sources), [splits, leaves])
    return Kernel("plain/forest", params, constants, work=work, needs=needs)
