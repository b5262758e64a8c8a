"""What every reader is asked for, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnx2mcu.data.column import Column, listed, quoted
from onnx2mcu.data.images import ImageOptions
from onnx2mcu.data.labels import Labels, stored_labels
from onnx2mcu.data.recordings import RecordingOptions, RecordingReader
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array
from onnx2mcu.progress import Progress


@dataclass(frozen=True)
class Wanted:
    """The inputs to look for, and how to read them."""

    ports: Sequence[Port]
    required: Sequence[Port]
    images: ImageOptions
    recordings: RecordingOptions
    sample_rate: int | None
    """That of the sound that the model was calibrated with."""
    column_names: Sequence[str]
    """Those of the table that the model was calibrated with."""
    missing_values: bool
    progress: Progress

    def column(self, port: Port) -> Column:
        return Column(port, self.missing_values)

    def advance(self, done: int, total: int) -> None:
        self.progress("Loading samples", done, total)

    def only(self, what: str) -> Port:
        """The input that data without names is for."""
        ports = self.required or self.ports
        require(
            len(ports) == 1,
            f"{what} can feed one input, but the model has {len(ports)} "
            f"({listed([port.name for port in ports])}). "
            "Give an .npz file with an array for each, under the input's name.",
        )
        return ports[0]

    def among(self, names: Sequence[str], where: str) -> list[Port]:
        """The ports that `names` covers. Refuses if a required one is not among them."""
        missing = [port.name for port in self.required if port.name not in names]
        require(
            not missing,
            f"{where} has no samples for input {listed(missing)}: it holds "
            f"{listed(names) or 'nothing'}. Store each input's samples under the input's name.",
        )
        return [port for port in self.ports if port.name in names]


@dataclass
class Found:
    columns: list[Column]
    labels: Labels | None = None
    notices: list[str] = field(default_factory=list)
    """They go into the output folder, so they hold no path and no sample."""
    column_names: Sequence[str] = ()
    """A table's name for each value of the required inputs, or a log's for each channel."""
    sample_rate: int | None = None

    def take_recordings(self, reader: RecordingReader, source: Path) -> None:
        (column,) = self.columns
        require(
            column.count,
            f"{source} has too few ticks for one window of input {quoted(column.port.name)}, "
            f"{list(column.port.shape)}. Give a longer log, or one whole sample in each row.",
        )
        self.notices[:0] = reader.notices
        self.column_names, self.sample_rate = reader.column_names, reader.sample_rate
        if reader.labels:
            self.take_labels(np.array(reader.labels))

    def take_labels(self, labels: Array) -> None:
        """Labels are extra, so ones that are no classes only draw a notice."""
        self.labels = stored_labels(labels)
        if self.labels is None:
            self.notices.append("The labels are ignored: they are not one class for each sample.")
