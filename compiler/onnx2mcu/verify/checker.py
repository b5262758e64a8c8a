"""Compares a runner's answers with the numpy reference, one sample at a time."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice

from onnx2mcu.errors import InputError
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.model import Samples
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import invoke_model, real_outputs, stored_inputs
from onnx2mcu.ir.types import Array
from onnx2mcu.text import printable
from onnx2mcu.verify.layers import LayerFault, first_wrong_layer, wrong_reset
from onnx2mcu.verify.rounding import exact_outputs, has_quantized_layers, output_mismatch
from onnx2mcu.verify.runner import Difference, Replies, RunFault, Runner, Trace


class Differs(Exception):
    def __init__(self, difference: Difference) -> None:
        super().__init__(difference.message)
        self.difference = difference


class Checker:
    def __init__(self, folder: Folder, runner: Runner, samples: Samples) -> None:
        self._folder, self._runner, self._samples = folder, runner, samples
        self._model = model = folder.model
        self._names = [f"'{printable(model.outputs[i].name)}'" for i in model.public_outputs]
        self._exact = exact_outputs(model)
        # Behind float layers, an integer layer's small fault could pass for rounding.
        self._trace_always = not all(self._exact) and has_quantized_layers(model.graph)
        self._running = ExitStack()
        self._traces: Iterator[Trace] | None = None
        self._next_traced = 0
        self.bit_exact = True
        """Whether every output so far had the reference's very value."""

    def outputs(self) -> Generator[list[Array], None, None]:
        """The C's outputs in the ports' own types, each once it is checked. Raises Differs."""
        with self._running:
            invoked = self._running.enter_context(closing(self._runner.invoke(self._calls())))
            if (ran := self._runner.run(self._samples)) is not None:
                self._running.enter_context(closing(ran))
            for sample, want in enumerate(self._reference()):
                real = real_outputs(self._model, self._check_invoke(sample, want, invoked))
                if ran is not None:
                    self._check_run(sample, real, ran)
                yield real

    def _calls(self, first: int = 0) -> Iterator[list[Array]]:
        return (stored_inputs(self._model, sample) for sample in self._samples[first:])

    def _reference(self) -> Iterator[list[Array]]:
        outputs = invoke_model(self._model, self._calls())
        for sample in range(len(self._samples)):
            try:
                yield next(outputs)
            except IndexOutOfRange as error:
                raise InputError(f"In sample {sample}, {error}. Give valid indices.") from error

    def _check_invoke(self, sample: int, want: list[Array], invoked: Replies) -> list[Array]:
        try:
            have = next(invoked)
        except RunFault as fault:
            trace = self._trace(sample)
            finding = self._locate(sample, trace) if trace else None
            if finding is None and trace is None and self._runner.fingerprint is None:
                raise Differs(Difference(f"The C {fault}.")) from fault
            raise self._differs(sample, f"the C {fault}", finding) from fault
        if output_mismatch(self._names, want, have, [True] * len(want)):
            self.bit_exact = False
        words = output_mismatch(self._names, want, have, self._exact)
        if not words and not self._trace_always:
            return have
        if (trace := self._trace(sample)) is None:
            if words:
                raise self._differs(sample, words, None)
            return have
        if finding := self._locate(sample, trace):
            raise self._differs(sample, words, finding)
        # Every layer is right, so any gap is magnified rounding, if these are the same results.
        if words := self._disagreement(trace.outputs, have):
            name = self._folder.name
            raise self._differs(
                sample, f"{name}_invoke is unlike {name}_invoke_in in {words}", None
            )
        if words := self._exact_mismatch(want, have):
            raise self._differs(sample, words, None)
        return have

    def _check_run(self, sample: int, real: Sequence[Array], ran: Replies) -> None:
        name = self._folder.name
        try:
            words = self._disagreement(real, next(ran))
        except RunFault as fault:
            raise self._differs(sample, f"{name}_run {fault}", None) from fault
        if words:
            words = f"{name}_invoke is right, but {name}_run converts wrongly, as seen in {words}"
            raise self._differs(sample, words, None)

    def _disagreement(self, want: Sequence[Array], have: Sequence[Array]) -> str | None:
        return output_mismatch(self._names, want, have, self._exact)

    def _exact_mismatch(self, want: Sequence[Array], have: Sequence[Array]) -> str | None:
        """Of the outputs that no rounding reaches."""
        kept = [had if exact else w for w, had, exact in zip(want, have, self._exact, strict=True)]
        return self._disagreement(want, kept)

    def _trace(self, sample: int) -> Trace | None:
        """Starts the traced run when it is first needed. Samples must come in order."""
        try:
            if self._traces is None:
                self._next_traced = 0 if self._model.states else sample
                traces = self._runner.trace(self._calls(self._next_traced))
                if traces is None:
                    return None
                self._traces = self._running.enter_context(closing(traces))
            skipped, self._next_traced = sample - self._next_traced, sample + 1
            return next(islice(self._traces, skipped, None), None)
        except RunFault:
            return None

    def _locate(self, sample: int, trace: Trace) -> LayerFault | None:
        if sample == 0 and (finding := wrong_reset(self._model, trace)):
            return finding
        inputs = stored_inputs(self._model, self._samples[sample])
        return first_wrong_layer(self._folder, inputs, trace)

    def _differs(self, sample: int, words: str | None, finding: LayerFault | None) -> Differs:
        message = f"Sample {sample}: {words or 'the C differs from the reference'}."
        if finding is None or finding.layer is None:
            cause = f" Cause: {finding.words}." if finding and finding.words != words else ""
            return Differs(Difference(message + cause, sample))
        layer = finding.layer
        group = [x["index"] for x in self._folder.manifest["layers"] if x["hook"] == layer["hook"]]
        streamed = (
            f", or one streamed into it from {group[0]} on" if group[0] < layer["index"] else ""
        )
        message += (
            f" The first layer that differs is {layer['index']}, '{printable(layer['name'])}' "
            f"({printable(layer['op'])}){streamed}"
        )
        message += "." if finding.words == words else f": {finding.words}."
        return Differs(Difference(message, sample, layer["index"], layer["name"]))
