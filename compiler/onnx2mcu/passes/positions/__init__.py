"""Computes only some positions along an axis: those that are read, and of those only the new.

`timelines` finds what a call shares with the one before, `demands` what each node must then
compute, `parts` the node that does so, and `assembly` joins them into a graph.
"""

from collections.abc import Sequence
from dataclasses import replace

from onnx2mcu.ir.model import Model, Stream
from onnx2mcu.passes.positions.request import check_steps, streams_of
from onnx2mcu.passes.positions.stream import with_streams
from onnx2mcu.passes.positions.trim import trim_positions

__all__ = ["check_steps", "for_each_call", "streams_of"]


def for_each_call(model: Model, streams: Sequence[Stream]) -> Model:
    """After `finish`. Integer results keep their bits."""
    if streams:
        return with_streams(model, streams)
    return replace(model, graph=trim_positions(model.graph))
