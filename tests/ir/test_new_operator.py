"""An operator that no shared code has heard of: its class, its integer form and its kernel."""

from dataclasses import dataclass, replace

import jinja2
import numpy as np
import pytest

from onnx2mcu import passes, resources
from onnx2mcu.backend import plain
from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.ir import ops, serial
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import Effect, RowWork, Windowed, kept_except
from onnx2mcu.ir.types import FLOAT, INT8, INT32, Quant, Type
from onnx2mcu.lowering import Format, lower, per_tensor
from onnx2mcu.lowering.forms import FORMS, integer_form
from onnx2mcu.lowering.ranged import Ranged
from onnx2mcu.lowering.weighted_sum import WeightedSum, store
from onnx2mcu.quantize import float_islands, import_quantized, quantize
from onnx2mcu.targets import Work
from quantize.quantizing import Net, normal, sqnr
from support.c import assert_c_matches
from support.small_networks import labels


@stored_as("test.Difference", "axis dtype")
@dataclass(frozen=True)
class Difference(Op):
    """y[i] = x[i + 1] - x[i]."""

    axis: int
    dtype: np.dtype = FLOAT
    effect = Effect.LINEAR

    def infer(self, x):
        return [Type(tuple(n - (i == self.axis) for i, n in enumerate(x.shape)), self.dtype)]

    def run(self, x):
        return [np.diff(x.astype(self.dtype), axis=self.axis)]

    def axis_maps(self, x):
        return [kept_except(x.rank, Windowed(self.axis, 2))]

    def row_work(self, x):
        return RowWork.WHOLE

    def on_axes(self, moved):
        return replace(self, axis=moved.one(self.axis))

    def for_channels(self, chosen):
        return self

    def magnitude(self, inputs, bounds):
        return 2 * bounds[0]

    def gradient(self, index, xs, y, gradient):
        return -np.diff(gradient, axis=self.axis + 1, prepend=FLOAT.type(0), append=FLOAT.type(0))


@integer_form(Difference)
def in_integers(builder, op, inputs, output):
    x = per_tensor(builder, inputs[0])
    steps = builder.add(replace(op, dtype=INT32), x)
    value = WeightedSum.scaled(Ranged.of(steps).known(-(2**16), 2**16), x.quant.scale)
    return store(builder, value, steps.shape, output)


TEMPLATE = """\
const {{ x.ctype }} *in = {{ x.ptr }};
{{ y.ctype }} *out = {{ y.ptr }};
for (int i = 0; i < {{ count }}; i++) {
    int at = i + i / {{ run }} * {{ step }};
    out[i] = in[at + {{ step }}] - in[at];
}
"""


def kernel(op, request):
    step = int(np.prod(request.y.shape[op.axis + 1 :]))
    params = {"count": request.y.size, "run": step * request.y.shape[op.axis], "step": step}
    return Kernel("difference", params, work=Work(8 * request.y.size))


@pytest.fixture
def with_kernel(monkeypatch):
    jinja, own = resources.environment(), jinja2.DictLoader({"kernels/difference.c.j2": TEMPLATE})
    monkeypatch.setattr(jinja, "loader", jinja2.ChoiceLoader([jinja.loader, own]))
    monkeypatch.setitem(plain._KERNELS, Difference, kernel)


def after(stage, model):
    return replace(model, graph=stage(model.graph))


@pytest.fixture
def model():
    """It works channels first between two layers, and the second ignores a channel."""
    net = Net()
    x = net.transpose(net.layer(net.floats(1, 6, 5, 3), 4, low=0), (0, 3, 1, 2))
    x = net.transpose(net.add(Difference(2), x), (0, 2, 3, 1))
    return net.model(net.matrix(x, [[1, 0, -1, 2], [3, 0, 1, 1]]))


def test_passes_lay_it_out_and_prune_through_it(model, with_kernel):
    done = after(passes.finish, after(passes.prepare, model))
    assert labels(done.graph) == ["Dense", "Difference", "Dense"]
    assert done.graph.nodes[1].output.shape == (1, 5, 5, 3)
    assert sqnr(model, done, normal(model, 4)) > 100
    assert_c_matches(done, normal(model, 2))


def test_it_is_quantized_stored_and_compiled(model, with_kernel):
    done = after(
        passes.finish, quantize(after(passes.prepare, model), normal(model, 64), "int8").model
    )
    done = serial.from_arrays(serial.to_arrays(done))
    assert float_islands(done) == []
    assert sqnr(model, done, normal(model, 8, 1)) > 25
    assert_c_matches(done, normal(model, 2))


def test_it_is_imported_in_integers_without_overflow():
    net, quant = Net(), Quant.of(0.5)
    x = net.add(ops.Dequantize(quant), net.add(ops.Quantize(quant, INT8), net.floats(1, 3)))
    x = net.call("mul", net.add(Difference(1), x), 0.25)
    imported = import_quantized(net.model(net.add(ops.Quantize(quant, INT8), x)))
    assert float_islands(imported) == []
    assert next(run_model(imported, [[np.array([[-64, 62, -62]], FLOAT)]]))[0].tolist() == [
        [63, -62]
    ]


@pytest.mark.parametrize("trait", sorted(Op.__abstractmethods__))
def test_a_missing_trait_is_an_error_at_once(trait):
    others = {name: vars(Difference)[name] for name in Op.__abstractmethods__ - {trait}}
    with pytest.raises(TypeError, match=trait):
        type("Forgetful", (Op,), others)()


def test_so_is_a_missing_tag():
    with pytest.raises(TypeError, match="needs a tag"):
        type("Untagged", (Difference,), {})(0)


def test_so_is_a_missing_integer_form(monkeypatch):
    monkeypatch.delitem(FORMS, Difference)
    net, held = Net(), Format(INT8, Quant.of(1))
    node = net.add(Difference(0), net.floats(3)).producer
    with pytest.raises(TypeError, match="no integer form"):
        lower(net, node, [net.input((3,), INT8, held.quant)], held)
