"""The options of `compile`, and their checks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from onnx2mcu.data import ImageOptions, RecordingOptions
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Model
from onnx2mcu.targets import TARGETS, Target, target_named

QuantizeMode = Literal["int8", "int16", "auto", "weights-int8", "weights-int16"]
Optimize = Literal["speed", "ram"]
ArenaPlace = Literal["internal", "psram"]
WeightPlace = Literal["flash", "internal", "psram"]
CodePlace = Literal["flash", "internal"]


@dataclass(frozen=True)
class Options:
    """Each field is the command-line option of the same name; docs/commands.md explains them."""

    name: str | None = None
    target: str = "portable"
    quantize: QuantizeMode | None = None
    calibration: Path | str | None = None
    images: ImageOptions = field(default_factory=ImageOptions)
    min_sqnr: float | None = None
    pins: Mapping[str, str] = field(default_factory=dict)
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_values: Mapping[str, float] = field(default_factory=dict)
    keep_outputs: Sequence[str] = ()
    classes: Sequence[str] = ()
    optimize: Optimize = "speed"
    ram_limit: int | None = None
    states: Sequence[str | tuple[str, str]] = ()
    """Each is "OUTPUT:INPUT", or the two names."""
    channels_last: bool = False
    frame: str | None = None
    boxes: str | None = None
    max_boxes: int | None = None
    arena: ArenaPlace = "internal"
    weights: WeightPlace = "flash"
    code: CodePlace = "flash"
    cores: int = 1
    preload: bool = False
    recordings: RecordingOptions = field(default_factory=RecordingOptions)
    streams: Sequence[str | tuple[str, int, int]] = ()
    """Each is "INPUT:AXIS:STEP", or the three."""

    @property
    def calibrates(self) -> bool:
        return self.quantize in ("int8", "int16", "auto")

    def __post_init__(self) -> None:
        for option, value, kind in (
            ("--quantize", self.quantize or "int8", QuantizeMode),
            ("--optimize", self.optimize, Optimize),
            ("--arena", self.arena, ArenaPlace),
            ("--weights", self.weights, WeightPlace),
            ("--code", self.code, CodePlace),
        ):
            choices = get_args(kind)
            require(value in choices, f"{option} {value!r} is not one of: {', '.join(choices)}.")
        self._check_quantization()
        for option, names in (("keep_outputs", self.keep_outputs), ("classes", self.classes)):
            require(not isinstance(names, str), f"{option} takes a list of names, not one string.")
        require(self.ram_limit is None or self.ram_limit > 0, "--ram-limit must be above 0 bytes.")
        self._check_chip()

    def _check_chip(self) -> None:
        require(self.max_boxes is None or self.max_boxes > 0, "--max-boxes must be at least 1.")
        target = target_named(self.target)
        require(self.cores in (1, 2), f"--cores {self.cores!r} is not one of: 1, 2.")
        abilities: list[tuple[bool, str, Callable[[Target], bool]]] = [
            (self.cores == 2, "--cores 2 needs a --target with two", lambda t: t.cores == 2),
            (self.preload, "--preload needs a --target whose cache can", lambda t: t.preloads),
            *(
                (
                    place == "psram",
                    f"{flag} psram needs a --target that can have PSRAM",
                    lambda t: t.psram,
                )
                for flag, place in (("--arena", self.arena), ("--weights", self.weights))
            ),
        ]
        for is_asked, words, has in abilities:
            able = [name for name, other in TARGETS.items() if has(other)]
            require(not is_asked or has(target), f"{words}: {', '.join(able)}.")
        require(
            not self.preload or self.weights != "internal" or self.arena == "psram",
            "--preload has nothing to fetch with the weights and the arena in internal RAM.",
        )
        require(
            target.idf_target or "internal" not in (self.weights, self.code),
            "--weights internal and --code internal need an ESP32 chip as --target. Elsewhere, "
            "place the sections with your linker script.",
        )

    def _check_quantization(self) -> None:
        require(
            not self.calibrates or self.calibration is not None,
            f"--quantize {self.quantize} needs samples of the model's inputs: give --calibration "
            "PATH. Without samples, --quantize weights-int8 shrinks the weights alone.",
        )
        require(
            self.calibrates or self.calibration is None,
            "--calibration is used only with --quantize int8, int16 or auto. Add one of them.",
        )
        require(
            self.quantize != "auto" or self.min_sqnr is not None,
            "--quantize auto needs a goal: give --min-sqnr DB, such as 35.",
        )
        require(
            self.min_sqnr is None or (self.quantize is not None and abs(self.min_sqnr) < 1000),
            "--min-sqnr takes a finite number of dB, and is used only with --quantize.",
        )
        require(
            self.calibrates or not self.pins,
            "--pin is used only with --quantize int8, int16 or auto.",
        )


def state_names(state: str | tuple[str, str], model: Model) -> tuple[str, str]:
    """The output's and the input's name. TensorFlow's names hold colons of their own."""
    if not isinstance(state, str):
        return state
    cuts = [(state[:at], state[at + 1 :]) for at, letter in enumerate(state) if letter == ":"]
    require(cuts, f"--state {state!r} must have the form OUTPUT:INPUT.")
    outputs, inputs = ({port.name for port in side} for side in (model.outputs, model.inputs))
    return max(cuts, key=lambda cut: (cut[0] in outputs) + (cut[1] in inputs))


def parse_size(text: str) -> int:
    """Bytes from 20000, 64K or 1.5M, where K is 1024."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KM])i?)?B?", text.strip(), re.IGNORECASE)
    require(found, f"--ram-limit {text!r} is not a size. Write bytes, or a number with K or M.")
    assert found
    return int(float(found[1]) * {"": 1, "K": 1 << 10, "M": 1 << 20}[(found[2] or "").upper()])
