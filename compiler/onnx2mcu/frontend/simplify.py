"""A second try for a model with operators that we do not know: onnxsim may fold them away.

Only the nodes that depend on constants alone go to onnxsim, so none of its rewrites can touch the
part that runs on the chip. It runs in a process of its own, with bounded time and memory.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx2mcu.frontend import protos, structure
from onnx2mcu.frontend.limits import MOST_FILE_BYTES

_SECONDS = 15
_MEMORY_BYTES = 4 << 30
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def with_constants_folded(
    model: onnx.ModelProto, unknown: Collection[tuple[str, str]]
) -> onnx.ModelProto | None:
    """A copy with initializers in place of unknown operators, or None if that cannot be had."""
    graph = model.graph
    nodes, needed = structure.needed_nodes(graph.node, [v.name for v in graph.output], ())
    fixed = {tensor.name for tensor in graph.initializer}
    foldable, results = [], []
    for node in nodes:
        kind = protos.domain_of(node.domain), protos.text(node.op_type)
        inner = (protos.text(each.op_type) for each in protos.nested_nodes([node]))
        if fixed.issuperset(structure.reads(node)) and not any(
            o.startswith(_RANDOM) for o in inner
        ):
            fixed.update(node.output)
            foldable.append(node)
            results += [name for name in node.output if kind in unknown and name in needed]
        elif kind in unknown:
            return None
    values = _fold(model, foldable, results) if results else None
    if values is None:
        return None
    folded = onnx.ModelProto()
    folded.CopyFrom(model)
    del folded.graph.node[:]
    folded.graph.node.extend(node for node in nodes if values.keys().isdisjoint(node.output))
    folded.graph.initializer.extend(values.values())
    return folded


def _fold(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], results: list[str]
) -> dict[str, onnx.TensorProto] | None:
    nodes, needed = structure.needed_nodes(nodes, results, ())
    part = onnx.ModelProto(
        ir_version=max(model.ir_version, 4),
        opset_import=model.opset_import,
        functions=model.functions,
        graph=onnx.GraphProto(
            name="constants",
            node=nodes,
            initializer=[tensor for tensor in model.graph.initializer if tensor.name in needed],
            output=[onnx.ValueInfoProto(name=name) for name in results],
        ),
    )
    simplified = _in_child(part)
    if simplified is None:
        return None
    values = {tensor.name: tensor for tensor in simplified.graph.initializer}
    return {name: values[name] for name in results} if values.keys() >= set(results) else None


def _in_child(model: onnx.ModelProto) -> onnx.ModelProto | None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "constants.onnx"
        file.write_bytes(model.SerializeToString())
        try:
            command = [sys.executable, "-m", __name__, str(file)]
            subprocess.run(command, capture_output=True, timeout=_SECONDS, check=True, cwd=folder)
            if file.stat().st_size <= MOST_FILE_BYTES:
                return onnx.ModelProto.FromString(file.read_bytes())
        except (OSError, subprocess.SubprocessError, DecodeError):
            pass
    return None


def _simplify_in_place(file: Path) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    import onnxsim

    model = onnx.shape_inference.infer_shapes(onnx.ModelProto.FromString(file.read_bytes()))
    simplified, _ = onnxsim.simplify(model, perform_optimization=False)
    file.write_bytes(simplified.SerializeToString())


if __name__ == "__main__":
    _simplify_in_place(Path(sys.argv[1]))
