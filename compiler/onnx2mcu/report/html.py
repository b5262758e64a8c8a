"""report.html, drawn from the manifest alone."""

from dataclasses import dataclass

from onnx2mcu.folder.fit import internal_ram
from onnx2mcu.folder.manifest import BufferEntry, Manifest
from onnx2mcu.report.describe import exponent_text
from onnx2mcu.report.estimate import advice, ms_text
from onnx2mcu.resources import render
from onnx2mcu.targets import APP_PARTITION, Target

_MOST_LAYER_TICKS = 30


@dataclass(frozen=True)
class _Box:
    buffer: BufferEntry
    x: float
    y: float
    width: float
    height: float


class _ArenaPicture:
    """Layers run from left to right, and addresses from the bottom up."""

    width, height = 1100, 340

    def __init__(self, manifest: Manifest) -> None:
        layers, size = max(1, len(manifest["layers"])), manifest["arena_bytes"]
        self.per_layer, self.per_byte = self.width / layers, self.height / size
        self.boxes = [self._box(buffer) for buffer in manifest["buffers"]]
        self.byte_ticks = [(self.height * (4 - part) // 4, size * part // 4) for part in range(5)]
        shown = range(0, layers, -(-layers // _MOST_LAYER_TICKS))
        self.layer_ticks = [(round((layer + 0.5) * self.per_layer), layer) for layer in shown]

    def _box(self, buffer: BufferEntry) -> _Box:
        margin = self.per_layer / 10
        left = buffer["first"] * self.per_layer + margin
        width = (buffer["last"] - buffer["first"] + 1) * self.per_layer - 2 * margin
        top = self.height - (buffer["offset"] + buffer["bytes"]) * self.per_byte
        height = max(buffer["bytes"] * self.per_byte, 0.5)
        return _Box(buffer, *(round(length, 2) for length in (left, top, width, height)))


def report_html(manifest: Manifest, target: Target) -> str:
    return render(
        "report/report.html.j2",
        m=manifest,
        target=target,
        ram=internal_ram(manifest, target),
        partition=APP_PARTITION if target.idf_target else None,
        picture=_ArenaPicture(manifest),
        exponent_text=exponent_text,
        ms_text=ms_text,
        advice=advice(manifest, target),
    )
