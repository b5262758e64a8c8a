"""LiteRT on a .tflite file: the check of its translation, which ONNX Runtime cannot make."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import onnx

from onnx2mcu.folder.stored import TFLITE_TENSOR, Folder
from onnx2mcu.ir.types import Array
from onnx2mcu.judge import USABLE, Collector, Finding, Verdict
from onnx2mcu.text import printable
from onnx2mcu.verify.oracle import Oracle, OracleUnavailable
from onnx2mcu.verify.runner import Difference


def _ends(details: Sequence[Mapping[str, Any]], side: str) -> list[tuple[str, int]]:
    """Each tensor's name in the translation, and its number in the file."""
    return [(x["name"] or f"{side}_{place}", x["index"]) for place, x in enumerate(details)]


class _Session:
    """Its reference kernels, called as ONNX Runtime is. It keeps the file's variables itself."""

    def __init__(self, folder: Folder, file: bytes) -> None:
        from ai_edge_litert import interpreter

        kernels = interpreter.OpResolverType.BUILTIN_REF
        self._model = folder.model
        self._runner = interpreter.Interpreter(
            model_content=file, experimental_op_resolver_type=kernels
        )
        self._runner.allocate_tensors()

    def run(self, _: None, feeds: Mapping[str, Array]) -> list[Any]:
        runner, model = self._runner, self._model
        for name, index in _ends(runner.get_input_details(), "input"):
            runner.set_tensor(index, feeds[name])
        runner.invoke()
        ends = _ends(runner.get_output_details(), "output")
        results = {name: runner.get_tensor(index) for name, index in ends}
        for state in model.own_states:
            results.setdefault(
                model.outputs[state.output].name, feeds[model.inputs[state.input].name]
            )
        names = [model.outputs[state.output].name for state in model.own_states]
        count = len(model.public_outputs) + len(names)
        return [results[port.name] for port in model.outputs[:count]]


class LiteRtCheck:
    """Does nothing for a folder that was compiled from ONNX."""

    def __init__(self, folder: Folder) -> None:
        model = folder.model
        self.notices: list[str] = []
        self._oracle: Oracle | None = None
        self._ports = [model.outputs[index] for index in model.public_outputs]
        self._collector = Collector(self._ports)
        if TFLITE_TENSOR.encode() not in folder.onnx or any(port.rows for port in self._ports):
            return
        if find_spec("ai_edge_litert") is None:
            self.notices.append("To compare with LiteRT as well: pip install ai-edge-litert")
            return
        stored = onnx.load_from_string(folder.onnx).graph.initializer
        for file in (x.raw_data for x in stored if x.name == TFLITE_TENSOR):
            try:
                self._oracle = Oracle(folder, _Session(folder, file))
            except (ValueError, RuntimeError) as error:
                self._do_without(f"cannot load the file ({printable(str(error))})")

    def add(self, sample: Sequence[Array], outputs: Sequence[Array] | None) -> None:
        """Without `outputs`, a call that brings only part of a window."""
        try:
            if self._oracle is not None and outputs is None:
                self._oracle.pass_by(sample)
            elif self._oracle is not None and outputs is not None:
                pairs = zip(self._oracle(sample), outputs, strict=True)
                self._collector.add([want.reshape(have.shape) for want, have in pairs], outputs)
        except (OracleUnavailable, ValueError) as error:
            self._do_without(str(error))

    def _do_without(self, cause: str) -> None:
        self._oracle = None
        self.notices.append(f"LiteRT {cause}, so the C is not compared with it.")

    @property
    def parts(self) -> list[Finding]:
        return list(self._collector.verdict(USABLE).findings) if self._oracle else []


def litert_difference(parts: Sequence[Finding], ours: Sequence[Finding]) -> Difference | None:
    """`ours` is against ONNX Runtime. What the C loses against both is no fault of translation."""
    worst, shared = Verdict(tuple(parts)).worst, Verdict(tuple(ours)).sqnr
    if worst is None or worst.sqnr >= min(USABLE.sqnr, shared - USABLE.sqnr):
        return None
    return Difference(f"Against LiteRT's reference kernels, {worst}.")
