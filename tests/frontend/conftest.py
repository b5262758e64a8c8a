import numpy as np
import pytest

from onnx2mcu import frontend
from onnx2mcu.errors import InputError
from onnx2mcu.ir.reference import run_model
from support.onnx_graphs import run_onnx


class Frontend:
    """Puts graphs through the frontend by way of a file."""

    def __init__(self, folder):
        self.path = folder / "model.onnx"

    def write(self, proto):
        self.path.write_bytes(proto.SerializeToString())
        return self.path

    def load(self, g, *outputs):
        return frontend.load(g.save(self.path, *outputs), {}).model

    def refusal(self, proto=None, input_shapes=None):
        with pytest.raises(InputError) as caught:
            frontend.load(self.path if proto is None else self.write(proto), input_shapes or {})
        return str(caught.value)

    def matches(self, g, *outputs, tolerance=2e-5):
        """The IR's reference gives what ONNX Runtime gives. Returns the model."""
        return self.matches_on(g.proto(*outputs), g.samples(3), tolerance)

    def matches_on(self, proto, samples, tolerance=2e-5):
        model = frontend.load(self.write(proto), {}).model
        rows = zip(run_model(model, samples), run_onnx(self.path, samples), strict=True)
        for got, expected in rows:
            self.assert_close(got, expected, tolerance)
        return model

    @staticmethod
    def assert_close(got, expected, tolerance):
        """Integers are equal, and floats lie within a share of their tensor's range."""
        for have, want in zip(got, expected, strict=True):
            assert (have.shape, have.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f":
                peak = np.abs(want[np.isfinite(want)]).max(initial=0) + 1e-2
                np.testing.assert_allclose(have, want, rtol=0, atol=tolerance * peak)
            else:
                np.testing.assert_array_equal(have, want)


@pytest.fixture
def front(tmp_path):
    return Frontend(tmp_path)
