"""The fields of NAME.json. docs/output-folder.md explains them."""

from typing import Any, NotRequired, TypedDict

FORMAT = 2
WARNING = "Warning: "
"""How a notice starts if the user should act on it."""


class FrameEntry(TypedDict):
    pixels: str
    width: int
    height: int


class TensorEntry(TypedDict):
    name: str
    shape: list[int]
    dtype: str
    onnx_dtype: str
    scale: float | list[float]
    zero_point: int | list[int]
    exponent: int | None
    axis: NotRequired[int]
    channels_last: bool
    stream: NotRequired[dict[str, int]]
    """Of a streamed input: its axis, step and window."""
    offset: int
    """For a frame, of the place that holds its address."""
    bytes: int
    frame: NotRequired[FrameEntry]
    rows: NotRequired[int]
    """The position of the output that says how many of this one's rows are filled."""


class StateEntry(TensorEntry):
    input: str
    output: str


class Time(TypedDict):
    """What one call is expected to take, with the cache empty at its start."""

    instructions: int
    flash_traffic_bytes: int
    """The constants that it draws through the cache."""
    computing_ms: float
    waiting_ms: float
    """For constants, code and an arena in PSRAM."""
    milliseconds: float


class Estimate(Time):
    clock_mhz: int
    flash_mode: str | None
    """Null where the target names no chip, and no waiting is counted."""


class LayerEntry(TypedDict):
    """One for each node of the stored graph that computes, in the order of running."""

    index: int
    node: int
    """The position in the stored graph's nodes."""
    name: str
    op: str
    onnx_nodes: list[str]
    kernel: str
    input_shapes: list[list[int]]
    shape: list[int]
    dtype: str
    scale: float | None
    exponent: int | None
    exponent_range: list[int] | None
    """The least and the greatest exponent, where channels have their own."""
    macs: int
    weight_bytes: int
    hook: int
    """The index that NAME_after_layer gets once this layer is done: its group's last."""
    offsets: list[int | None]
    """Where each output lies in the arena at that hook; null for one that is streamed."""
    sqnr: float | None
    clipped: float | None
    estimate: NotRequired[Time]
    positions: NotRequired[str]
    """With --stream, what each call computes: new, edge, new+edge, whole or history."""


class BufferEntry(TypedDict):
    """A range of the arena, and the first and the last layer during which it is in use."""

    name: str
    kind: str
    """input, output, state, tensor, ring or scratch."""
    offset: int
    bytes: int
    first: int
    last: int


class Record(TypedDict):
    """How the folder was made. It holds no sample, path or date, so a compile can be repeated."""

    version: str
    """Of onnx2mcu."""
    model_sha256: str
    """Of the model's file, with any external data put inside it."""
    options: dict[str, Any]
    """Every field of Options. `calibration` is the number of samples and their hash."""
    columns: list[str]
    """The calibration table's name for each input value, or a log's for each channel."""
    sample_rate: NotRequired[int]
    """In Hz, if the calibration samples were sound files."""
    ranges: dict[str, list[float]]
    """Each input's least and greatest value in calibration, rounded outwards."""


class QualityEntry(TypedDict):
    """One part of an output, as samples that were not fitted to are expected to give it."""

    output: str
    part: str
    """Its indices, such as "[:, :, 4:6]". Empty for the whole output."""
    sqnr: float
    """In dB about the part's own mean."""
    agreement: float | None
    """For labels and alarms, the share that equal the float model's."""
    setting: str
    """On which samples, if not on the calibration samples one by one."""


class Provenance(TypedDict, total=False):
    """The manifest's fields that the compiled graph does not hold. Format 1 had none."""

    classes: list[str]
    """The name of each class number, where they are known."""
    record: Record
    quality: list[QualityEntry]


class Manifest(Provenance):
    format: int
    name: str
    target: str
    quantize: str | None
    optimize: str
    fingerprint: str
    """16 hex digits, also NAME_FINGERPRINT: it changes with the generated code and weights."""
    inputs: list[TensorEntry]
    outputs: list[TensorEntry]
    states: list[StateEntry]
    arena_bytes: int
    weight_bytes: int
    flash_bytes: int
    """The weights and an estimate of the code."""
    macs: int
    estimate: NotRequired[Estimate]
    """Format 1 had none, here or in its layers."""
    layers: list[LayerEntry]
    buffers: list[BufferEntry]
    placement: dict[str, str]
    """arena: internal or psram. weights: flash, internal or psram. code: flash or internal."""
    notices: list[str]
    files: list[str]
    """What the compiler wrote, and may replace."""
