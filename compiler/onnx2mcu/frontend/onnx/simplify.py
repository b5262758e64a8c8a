"""Has onnxsim compute an operator that we do not know, where all its inputs are constants.

onnxsim sees that one node alone, so its rewrites cannot touch what runs on the chip. It works in a
process of its own with bounded time and memory, so its failure costs only that node's result.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import IO

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from onnx2mcu.frontend.onnx import schemas
from onnx2mcu.frontend.onnx.limits import MOST_FILE_BYTES
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.ir.graph import Tensor

_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import serve; serve()")
_SECONDS = 12.0
_MEMORY_BYTES = 4 << 30
_LENGTH_BYTES = 8
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def can_fold(node: OnnxNode, domain: str) -> bool:
    return (
        all(x is None or (isinstance(x, Tensor) and x.data is not None) for x in node.inputs)
        and schemas.is_standard(domain, node.op, node.opset)
        and not node.op.startswith(_RANDOM)
    )


class Simplifier:
    """Starts its process when first asked, which ordinary models never do."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._seconds_left = _SECONDS

    def fold(self, node: OnnxNode, domain: str) -> Mapping[int, onnx.TensorProto] | None:
        """The outputs that are read, by position. None if onnxsim cannot give them all."""
        model = _alone(node, domain)
        try:
            graph = onnx.ModelProto.FromString(self._ask(model.SerializeToString())).graph
        except (OSError, DecodeError):
            return None
        stored = {tensor.name: tensor for tensor in graph.initializer}
        for left in graph.node:
            if left.op_type == "Constant" and left.attribute[0].HasField("t"):
                stored[left.output[0]] = left.attribute[0].t
        names = {i: f"out{i}" for i, wanted in enumerate(node.wanted) if wanted}
        if not stored.keys() >= set(names.values()):
            return None
        return {position: stored[name] for position, name in names.items()}

    def _ask(self, request: bytes) -> bytes:
        if self._child is None:
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(
                _COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        assert self._child.stdin is not None and self._child.stdout is not None
        watchdog, start = threading.Timer(self._seconds_left, self._child.kill), time.monotonic()
        watchdog.start()
        try:
            _send(self._child.stdin, request)
            return _receive(self._child.stdout)
        finally:
            watchdog.cancel()
            self._seconds_left -= time.monotonic() - start

    def close(self) -> None:
        if self._child is not None:
            with contextlib.suppress(OSError), self._child:
                self._child.kill()


def _alone(node: OnnxNode, domain: str) -> onnx.ModelProto:
    proto = schemas.as_proto(node, domain)
    constants = [
        numpy_helper.from_array(value.data, name)
        for name, value in zip(proto.input, node.inputs, strict=True)
        if isinstance(value, Tensor) and value.data is not None
    ]
    proto.output[:] = [f"out{position}" for position in range(len(node.wanted))]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
    graph = onnx.helper.make_graph([proto], "fold", [], outputs, constants)
    opsets = [onnx.helper.make_opsetid(domain, node.opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _send(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    """Empty once the other side is gone."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    return stream.read(length) if length <= MOST_FILE_BYTES else b""


def serve() -> None:
    """The child's side: answers each model with its simplified form, or with nothing."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # onnxsim prints.
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    import onnxsim

    while request := _receive(sys.stdin.buffer):
        answer = b""
        with contextlib.suppress(Exception):  # onnxsim documents no types for its failures.
            model = onnx.shape_inference.infer_shapes(onnx.ModelProto.FromString(request))
            answer = onnxsim.simplify(model, perform_optimization=False)[0].SerializeToString()
        _send(answers, answer)
