"""The one judge of how near a model's outputs are to its reference's.

A single figure over all outputs and samples hides whatever is small beside something large. So each
part of an output is judged about its own mean, and labels by agreement. docs/quantization.md has
the rules.
"""

from onnx2mcu.judge.collector import Collector
from onnx2mcu.judge.parts import Part
from onnx2mcu.judge.rows import RowJudge
from onnx2mcu.judge.verdict import RIGHT, USABLE, Finding, Standard, Verdict, decibels
from onnx2mcu.judge.yardstick import Yardstick, is_label

__all__ = [
    "RIGHT", "USABLE", "Collector", "Finding", "Part", "RowJudge", "Standard", "Verdict",
    "Yardstick", "decibels", "is_label",
]  # fmt: skip
