"""Sound files as windows of values from -1 to 1."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from onnx2mcu.data.column import Column, quoted
from onnx2mcu.data.reading import Wanted
from onnx2mcu.data.recordings import Framing, RecordingReader, framings, only_framing, windows
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import INT16, Array, Quant
from onnx2mcu.text import printable

SUFFIXES = frozenset((".wav", ".wave", ".flac"))

_BLOCK_VALUES = 1 << 16
_PCM = Quant.of(2.0**-15)


class SoundReader(RecordingReader):
    def __init__(self, port: Port, wanted: Wanted) -> None:
        self._port, self._options = port, wanted.recordings
        self.sample_rate = self._options.sample_rate or wanted.sample_rate
        self._rate_source = "the calibration sound"
        self._ticks = self._padded = self._mixed = self._resampled = 0

    @property
    def notices(self) -> list[str]:
        ticks, rate = self._ticks, self.sample_rate or 1
        counts = {
            "resampled": self._resampled,
            "mixed to one channel": self._mixed,
            "padded with silence": self._padded,
        }
        changes = ", ".join(f"{count} {change}" for change, count in counts.items() if count)
        return [
            f"Sound is read at {rate} Hz, in windows of {ticks} ticks ({1000 * ticks / rate:.4g} "
            f"ms) that start {self._options.hop or ticks} apart."
            + (f" Of the files: {changes}." if changes else "")
        ]

    def append(self, file: Path, column: Column) -> None:
        import soundfile  # It loads a native library, which only sound needs.

        before = column.count
        try:
            with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
                framing = self._framing(file, sound.channels)
                for window in windows(
                    self._blocks(file, sound, framing), framing.ticks, self._options.hop
                ):
                    self._padded += len(window) < framing.ticks
                    whole = np.pad(window, [(0, framing.ticks - len(window)), (0, 0)])
                    column.append(self._in_port_type(framing.sample(whole)), str(file))
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{file} cannot be read as sound: {printable(error.error_string)} "
                "Remove it, or save it again as a WAV file."
            ) from error
        require(column.count > before, f"{file} holds no sound. Remove it.")

    def _framing(self, file: Path, channels: int) -> Framing:
        port, order = self._port, self._options.first_axis
        mono = framings(port, 1, None)
        found = mono if mono and order is None else framings(port, channels, order)
        require(
            found,
            f"{file} is a waveform of {channels} channel{'s' * (channels > 1)}, but input "
            f"{quoted(port.name)} has shape {list(port.shape)}. If it takes features such as a "
            "spectrogram, export the model with its front end, or give the features as .npz.",
        )
        framing = only_framing(found, port, file)
        self._ticks = framing.ticks
        self._mixed += framing.channels < channels
        return framing

    def _blocks(self, file: Path, sound: Any, framing: Framing) -> Iterator[Array]:
        if self.sample_rate is None:
            self.sample_rate, self._rate_source = sound.samplerate, str(file)
        require(
            self._options.sample_rate or sound.samplerate == self.sample_rate,
            f"{file} is at {sound.samplerate} Hz, but {self._rate_source} is at "
            f"{self.sample_rate} Hz. Give the model's rate with --sample-rate, and other rates "
            "are resampled to it.",
        )
        growth = max(self.sample_rate // sound.samplerate, 1)
        blocks = _read(sound, max(_BLOCK_VALUES // sound.channels // growth, 1))
        if framing.channels < sound.channels:
            blocks = (block.mean(axis=1, keepdims=True) for block in blocks)
        if sound.samplerate == self.sample_rate:
            return blocks
        self._resampled += 1
        return _resampled(blocks, sound.samplerate, self.sample_rate, framing.channels)

    def _in_port_type(self, values: Array) -> Array:
        port = self._port
        if port.dtype.kind == "f":
            return values
        require(
            port.quant is not None or port.dtype == INT16,
            f"Input {quoted(port.name)} is {port.dtype.name} with no scale, so sound from -1 to 1 "
            "has no form in it. Give the samples as .npz.",
        )
        return (port.quant or _PCM).quantize(values.reshape(port.shape), port.dtype)[None]


def _read(sound: Any, ticks: int) -> Iterator[Array]:
    while len(block := sound.read(ticks, "float32", always_2d=True)):
        yield block


def _resampled(blocks: Iterable[Array], rate: int, wanted: int, channels: int) -> Iterator[Array]:
    import soxr

    stream = soxr.ResampleStream(rate, wanted, channels)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.empty((0, channels), np.float32), last=True)
