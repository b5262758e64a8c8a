"""Runs a folder's C on the host or an emulated core, under templates/verify/harness.c.j2.

A request is two 32-bit words, a command and a number of calls, and then each call's inputs. The
reply is the C's fingerprint, and then for each call:

    I  NAME_invoke   status, outputs
    R  NAME_run      status, outputs, with each count from NAME_output_N_rows
    C  count         status, instructions (64 bits)
    S  stack         status, bytes (64 bits)
    T  trace         states, (hook, results) for each hook, -1, status, outputs, states
    L  layer counts  (hook, instructions) for each hook, -1, status, outputs, states

T and L need a second build, with NAME_LAYER_HOOK.
"""

import math
import struct
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array
from onnx2mcu.resources import render
from onnx2mcu.targets import Target
from onnx2mcu.verify.cache_probe import fetched, probing
from onnx2mcu.verify.cores import Core, CortexM4, Footprint, Rv32imc
from onnx2mcu.verify.machine import SUPPORT, Machine
from onnx2mcu.verify.process import ChildOutput, started
from onnx2mcu.verify.runner import (
    ArenaSpan,
    Calls,
    Replies,
    RunFault,
    Runner,
    Trace,
    visible_at_hooks,
)
from onnx2mcu.verify.tools import ToolFailed
from onnx2mcu.verify.vector.cores import Esp32p4, Esp32s3
from onnx2mcu.verify.xtensa import Xtensa

CORES: dict[str, type[Core]] = {
    core.name: core for core in (Rv32imc, Xtensa, CortexM4, Esp32s3, Esp32p4)
}

_STATUSES = ("OK", "NULL_ARGUMENT", "ARENA_TOO_SMALL", "ARENA_MISALIGNED", "INDEX_OUT_OF_RANGE")
_LEAST_PATIENCE = 60.0
_SLOWEST_MACS_PER_SECOND = 100_000


def core_type(target: Target) -> type[Core]:
    """A chip with a vector unit has a core of its own."""
    return CORES.get(target.name) or CORES[target.isa]


class Harness(Runner):
    """Builds in `work`, on first need."""

    def __init__(self, folder: Folder, machine: Machine, work: Path) -> None:
        self.place, self.machine = machine.name, machine
        self._folder, self._work = folder, work
        model = folder.model
        self._outputs = [model.graph.outputs[index] for index in model.public_outputs]
        self._states = [model.graph.inputs[state.input] for state in model.states]
        self._input_ports = [model.inputs[index] for index in model.public_inputs]
        self._output_ports = [model.outputs[index] for index in model.public_outputs]
        self.patience = _LEAST_PATIENCE + folder.manifest["macs"] / _SLOWEST_MACS_PER_SECOND
        """The seconds that one call may take."""

    def invoke(self, calls: Calls) -> Replies:
        return self._replies("I", calls, self._outputs)

    def run(self, calls: Calls) -> Replies:
        return self._replies("R", calls, self._output_ports)

    def trace(self, calls: Calls) -> Generator[Trace, None, None]:
        with self._request(self._hooked, "T", calls) as (reply, count):
            for _ in range(count):
                trace = Trace()
                try:
                    self._read_trace(reply, trace)
                except RunFault as fault:
                    trace.fault = fault
                yield trace
                if trace.fault:
                    return

    def instructions(self, inputs: Sequence[Array]) -> int:
        """Of the first call after a reset, with no hook compiled in."""
        return self._measure("C", inputs)

    def stack_bytes(self, inputs: Sequence[Array]) -> int:
        return self._measure("S", inputs)

    def instructions_by_hook(self, inputs: Sequence[Array], *arguments: str) -> dict[int, int]:
        """`arguments` are for the emulator."""
        with self._request(self._hooked, "L", [inputs], *arguments) as (reply, _):
            counts = {hook: _count(reply) for hook in _hooks(reply)}
            _check_status(reply)
        return counts

    def costs_by_hook(
        self, inputs: Sequence[Array], cache_bytes: int
    ) -> tuple[dict[int, int], dict[int, int]]:
        """The instructions, and the bytes of constants that pass through a cache of this size."""
        assert isinstance(self.machine, Core)
        hook = f"{self._folder.name}_after_layer"
        probe = probing(self.machine, self._hooked, self._weights, hook, cache_bytes)
        counts = self.instructions_by_hook(inputs, *probe)
        return counts, dict(zip(counts, fetched(self._hooked), strict=True))

    def footprint(self) -> Footprint:
        assert isinstance(self.machine, Core)
        suffix = "_frame" if any(port.frame for port in self._input_ports) else ""
        objects, entry = [self._code, self._weights], f"{self._folder.name}_invoke{suffix}"
        return self.machine.footprint(objects, entry, self._work / "alone.elf")

    def _replies(self, command: str, calls: Calls, kinds: Sequence[Tensor | Port]) -> Replies:
        with self._request(self._plain, command, calls) as (reply, count):
            for _ in range(count):
                _check_status(reply)
                yield [_array(reply, kind) for kind in kinds]

    def _measure(self, command: str, inputs: Sequence[Array]) -> int:
        with self._request(self._plain, command, [inputs]) as (reply, _):
            _check_status(reply)
            return _count(reply)

    def _read_trace(self, reply: ChildOutput, trace: Trace) -> None:
        trace.tensors.update({state: _array(reply, state) for state in self._states})
        for hook in _hooks(reply):
            for span in self._spans.get(hook, ()):
                trace.tensors[span.tensor] = _array(reply, span.tensor)
            trace.last_hook = hook
        _check_status(reply)
        trace.outputs = [_array(reply, tensor) for tensor in self._outputs]
        trace.next_states = [_array(reply, state) for state in self._states]

    @contextmanager
    def _request(
        self, program: Path, command: str, calls: Calls, *arguments: str
    ) -> Iterator[tuple[ChildOutput, int]]:
        with tempfile.TemporaryFile() as inputs:
            count = 0
            for call in calls:
                inputs.writelines(value.tobytes() for value in call)
                count += 1
            inputs.seek(0)
            header = struct.pack("<II", ord(command), count)
            request = chain([header], iter(lambda: inputs.read(1 << 20), b""))
            with started(
                [*self.machine.command(program), *arguments], self._work, request, self.patience
            ) as reply:
                self.fingerprint = reply.read(16).decode("ascii", "replace")
                yield reply, count

    @cached_property
    def _spans(self) -> dict[int, list[ArenaSpan]]:
        return visible_at_hooks(self._folder)

    @cached_property
    def _code(self) -> Path:
        return self._compile(self._folder.sources[0], "code.o")

    @cached_property
    def _weights(self) -> Path:
        return self._compile(self._folder.sources[1], "weights.o")

    @cached_property
    def _plain(self) -> Path:
        return self._link("plain", self._code)

    @cached_property
    def _hooked(self) -> Path:
        hook = f"-D{self._folder.name.upper()}_LAYER_HOOK"
        return self._link("hooked", self._compile(self._folder.sources[0], "hooked-code.o", hook))

    def _compile(self, source: Path, output: str, *flags: str) -> Path:
        with self._blaming_the_c():
            include = f"-I{self._folder.path.resolve()}"
            self.machine.compile(source.resolve(), self._work / output, [include, *flags])
        return self._work / output

    def _link(self, variant: str, code: Path) -> Path:
        manifest, ports = self._folder.manifest, self._input_ports + self._output_ports
        main, program = self._work / f"{variant}.c", self._work / f"{variant}.elf"
        text = render(
            "verify/harness.c.j2",
            name=self._folder.name,
            hooked=variant == "hooked",
            emulated=isinstance(self.machine, Core),
            inputs=manifest["inputs"],
            outputs=manifest["outputs"],
            states=manifest["states"],
            arena_bytes=manifest["arena_bytes"],
            argument_bytes=[math.prod(port.shape) * port.dtype.itemsize for port in ports],
            spans=self._spans,
        )
        main.write_text(text)
        objects = [self._compile(main, f"{variant}.o"), code, self._weights]
        with self._blaming_the_c():
            self.machine.link(objects, program)
        return program

    @contextmanager
    def _blaming_the_c(self) -> Iterator[None]:
        """A failed build is the C's fault, unless a tool crashed or fails on an empty program."""
        try:
            yield
        except ToolFailed as error:
            if error.is_crash:
                raise
            probe = self._work / "probe.o"
            self.machine.compile(SUPPORT / "empty.c", probe)
            self.machine.link([probe], self._work / "probe.elf")
            raise RunFault(f"does not build as this model's ({error})") from error


@contextmanager
def open_harness(folder: Folder, machine: Machine) -> Iterator[Harness]:
    for file in (*folder.sources, folder.path / f"{folder.name}.h"):
        require(file.is_file(), f"{file} is missing. Write it again with `onnx2mcu compile`.")
    require(
        _manifest_fits(folder),
        f"{folder.name}.json in {folder.path} does not describe the model that is stored beside "
        "it. Write the folder again with `onnx2mcu compile`.",
    )
    machine.require_tools()
    with tempfile.TemporaryDirectory(prefix="onnx2mcu-") as work:
        yield Harness(folder, machine, Path(work))


def _manifest_fits(folder: Folder) -> bool:
    """The harness takes sizes and offsets from the manifest, and types from the stored graph."""
    manifest, model, graph = folder.manifest, folder.model, folder.model.graph
    tensors = [
        *(graph.inputs[index] for index in model.public_inputs),
        *(graph.outputs[index] for index in model.public_outputs),
        *(graph.inputs[state.input] for state in model.states),
    ]
    try:
        entries = [*manifest["inputs"], *manifest["outputs"], *manifest["states"]]
        return [entry["bytes"] for entry in entries] == [x.nbytes for x in tensors] and all(
            len(graph.nodes[layer["node"]].outputs) == len(layer["offsets"])
            for layer in manifest["layers"]
        )
    except (LookupError, TypeError):
        return False


def _array(reply: ChildOutput, kind: Tensor | Port) -> Array:
    content = reply.read(math.prod(kind.shape) * kind.dtype.itemsize)
    return np.frombuffer(content, kind.dtype).reshape(kind.shape)


def _word(reply: ChildOutput) -> int:
    return int.from_bytes(reply.read(4), "little", signed=True)


def _count(reply: ChildOutput) -> int:
    return int.from_bytes(reply.read(8), "little")


def _hooks(reply: ChildOutput) -> Iterator[int]:
    return iter(lambda: _word(reply), -1)


def _check_status(reply: ChildOutput) -> None:
    if status := _word(reply):
        known = 0 < status < len(_STATUSES)
        raise RunFault(f"returned {f'ONNX2MCU_{_STATUSES[status]}' if known else status}")
