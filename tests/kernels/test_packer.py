"""Records lie as their fields say."""

from dataclasses import replace

import numpy as np

from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.ir.types import INT8, INT16, INT32, UINT8


def packed(packing, *blocks):
    return packing.pack(np.array(blocks)).tolist()


def test_a_record_holds_its_fields_in_steps():
    weights = Field("weights", np.arange(1, 7, dtype=INT8).reshape(2, 3), step=2)
    packing = Packing((Field("bias", np.array([-1, 9], INT16)), weights), INT8, channels=2)
    assert packed(packing, [0, 1]) == [-1, -1, 9, 0, 1, 2, 4, 5, 3, 0, 6, 0]
    woven = Packing((replace(weights, woven=2),), INT8, channels=2, overread=1)
    assert packed(woven, [0, 1]) == [1, 4, 2, 5, 3, 6, 0, 0, 0]


def test_fields_and_records_start_on_their_boundaries():
    fields = [Field(str(dtype), np.ones(1, dtype)) for dtype in (UINT8, INT32, UINT8)]
    assert packed(Packing(tuple(fields), INT32), [0]) == [1, 1, 1]


def test_the_last_record_of_each_block_overlaps_or_is_padded():
    packing = Packing((Field("number", np.arange(1, 7, dtype=INT8)),), INT8, channels=2)
    assert packed(packing, [0, 1, 2], [3, 4, 5]) == [1, 2, 2, 3, 4, 5, 5, 6]
    assert packed(replace(packing, last="padded"), [0, 1, 2], [3, 4, 5]) == [1, 2, 3, 0, 4, 5, 6, 0]
