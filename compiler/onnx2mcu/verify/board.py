"""Runs the model on a board, through the firmware of `onnx2mcu project`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from onnx2mcu.errors import ToolError, require
from onnx2mcu.folder.fit import preloads_in
from onnx2mcu.folder.manifest import Estimate, Time
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.reference import stored_inputs
from onnx2mcu.ir.types import Array
from onnx2mcu.text import printable
from onnx2mcu.verify.checker import Checker, Differs
from onnx2mcu.verify.profiling import layer_costs
from onnx2mcu.verify.runner import (
    ArenaSpan,
    Calls,
    Difference,
    Replies,
    RunFault,
    Runner,
    Trace,
    visible_at_hooks,
)
from onnx2mcu.verify.serial_link import DEFAULT_BAUD, MOST_BYTES, BoardWasReset, Link, open_link

_ATTEMPTS = 4
_BOOT_SECONDS = 10.0
_SECONDS_PER_MAC = 2e-6
"""Float in software on the slowest chip, with room to spare."""

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class SerialPort:
    name: str
    baud: int = DEFAULT_BAUD
    timeout: float | None = None
    """The longest wait for an answer, in seconds. By default it grows with the model's work."""

    def __post_init__(self) -> None:
        require(self.baud > 0, f"--baud {self.baud} must be above 0.")
        require(self.timeout is None or self.timeout > 0, "--timeout must be above 0 seconds.")


class Board(Runner):
    def __init__(self, folder: Folder, link: Link, place: str) -> None:
        self.place, self._link = place, link
        manifest, model = folder.manifest, folder.model
        graph = model.graph
        self._inputs = [None if "frame" in x else x["offset"] for x in manifest["inputs"]]
        self._outputs: list[ArenaSpan] = [
            ArenaSpan(graph.outputs[index], entry["offset"])
            for index, entry in zip(model.public_outputs, manifest["outputs"], strict=True)
        ]
        self._states: list[ArenaSpan] = [
            ArenaSpan(graph.inputs[state.input], entry["offset"])
            for state, entry in zip(model.states, manifest["states"], strict=True)
        ]
        self._visible = visible_at_hooks(folder)
        self._expected = manifest["fingerprint"]
        self._holds: list[Array] | None = None
        """The states that the board's arena is known to hold."""
        self.greeting = link.greet()
        self.fingerprint = self.greeting.fingerprint

    def invoke(self, calls: Calls) -> Replies:
        for trace in self._sequence(calls, "I"):
            if trace.fault:
                raise trace.fault
            yield trace.outputs

    def trace(self, calls: Calls) -> Generator[Trace, None, None]:
        return self._sequence(calls, "S")

    def cycles(self, inputs: Sequence[Array], preloading: bool | None = None) -> dict[int, int]:
        """What one call spends on the way to each hook. `preloading` stays as it is set here."""

        def measure() -> dict[int, int]:
            if preloading is not None:
                self._ask(f"P {preloading:d}")
            self._call(inputs, None, "I")
            return {hook: int(self._ask(f"C {hook:x}")[1], 16) for hook in self._visible}

        return self._despite_resets(measure)

    def _sequence(self, calls: Calls, command: str) -> Generator[Trace, None, None]:
        states = None
        for inputs in calls:
            trace = self._despite_resets(partial(self._call, inputs, states, command))
            states = trace.next_states
            yield trace

    def _despite_resets(self, work: Callable[[], _Result]) -> _Result:
        for _ in range(_ATTEMPTS):
            try:
                return work()
            except BoardWasReset:
                self._holds = None
                self.fingerprint = self._link.greet().fingerprint
        raise ToolError(
            f"The board on {self.place} keeps resetting. Check its power supply, and look for a "
            f"crash in `idf.py monitor`. It last said: {self._link.last_log}"
        )

    def _call(self, inputs: Sequence[Array], states: list[Array] | None, command: str) -> Trace:
        """One inference from `states`, or from a reset. It can be repeated."""
        if self.fingerprint != self._expected:
            name = printable(self.greeting.name)
            return Trace(fault=RunFault(f"on the board is another build, named '{name}'"))
        if states is None:
            self._ask("Z")
            states = self._read(self._states)
        elif states is not self._holds:
            self._write([offset for _, offset in self._states], states)
        self._holds = None
        self._write(self._inputs, inputs)
        trace = Trace(dict(zip((tensor for tensor, _ in self._states), states, strict=True)))
        while (answer := self._ask(command))[0] == "at":
            trace.last_hook = int(answer[1], 16)
            visible = self._visible[trace.last_hook]
            trace.tensors.update(zip((x for x, _ in visible), self._read(visible), strict=True))
        if status := int(answer[1], 16):
            trace.fault = RunFault(f"returned status {status}")
        else:
            trace.outputs = self._read(self._outputs)
            self._holds = trace.next_states = self._read(self._states)
        return trace

    def _ask(self, command: str) -> list[str]:
        answer = self._link.ask(command)
        if answer[0] == "bad":
            raise ToolError(f"The firmware on {self.place} refused a request. Flash it again.")
        if answer[0] == "full":
            raise ToolError(
                f"The board on {self.place} has no room on its heap for a frame. Turn on PSRAM in "
                "`idf.py menuconfig`, or compile for a smaller --frame."
            )
        return answer

    def _write(self, offsets: Sequence[int | None], values: Sequence[Array]) -> None:
        """No offset stands for the frame."""
        for offset, value in zip(offsets, values, strict=True):
            data, command = value.tobytes(), "F" if offset is None else "W"
            for at in range(0, len(data), MOST_BYTES):
                self._ask(f"{command} {(offset or 0) + at:x} {data[at : at + MOST_BYTES].hex()}")

    def _read(self, located: list[ArenaSpan]) -> list[Array]:
        values = []
        for tensor, offset in located:
            digits = "".join(
                self._ask(f"R {offset + at:x} {min(MOST_BYTES, tensor.nbytes - at):x}")[1]
                for at in range(0, tensor.nbytes, MOST_BYTES)
            )
            values.append(np.frombuffer(bytes.fromhex(digits), tensor.dtype).reshape(tensor.shape))
        return values


@contextmanager
def open_board(folder: Folder, port: SerialPort) -> Iterator[Board]:
    # The board may still be in its self-test, which runs the stored samples.
    work = _SECONDS_PER_MAC * folder.manifest["macs"] * len(folder.samples)
    patience = port.timeout or _BOOT_SECONDS + min(work, 300)
    with open_link(port.name, port.baud, patience) as link:
        yield Board(folder, link, port.name)


@dataclass(frozen=True)
class LayerCycles:
    """Of one layer, or of a group that is streamed together."""

    first: int
    last: int
    name: str
    op: str
    shape: list[int]
    macs: int
    cycles: int
    per_mac: float | None
    estimate: Time | None


@dataclass(frozen=True)
class BoardProfile:
    name: str
    port: str
    unit: str
    """cycles on a chip, and microseconds where the firmware runs on a PC."""
    cycles: int
    macs: int
    layers: list[LayerCycles]
    difference: Difference | None
    estimate: Estimate | None
    """The compiler's, to set beside the board's time."""
    cycles_without_preload: int | None
    """For a folder that was compiled with --preload."""


def profile_on_board(folder: Folder, port: SerialPort) -> BoardProfile:
    """Checks the folder's first sample, and then times it with the caches warm."""
    samples, counts, difference = folder.samples[:1], {}, None
    preloads, without = preloads_in(folder.manifest), None
    with open_board(folder, port) as board:
        try:
            list(Checker(folder, board, samples).outputs())
            inputs = stored_inputs(folder.model, samples[0])
            without = sum(board.cycles(inputs, preloading=False).values()) if preloads else None
            counts = board.cycles(inputs, preloading=True if preloads else None)
        except Differs as differs:
            difference = differs.difference
    layers = [
        LayerCycles(
            x.first, x.last, x.name, x.op, x.shape, x.macs, x.instructions, x.per_mac, x.estimate
        )
        for x in layer_costs(folder, counts)
    ]
    total, macs = sum(counts.values()), folder.manifest["macs"]
    return BoardProfile(
        folder.name,
        port.name,
        board.greeting.unit,
        total,
        macs,
        layers,
        difference,
        folder.manifest.get("estimate"),
        without,
    )
