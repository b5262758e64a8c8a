import itertools

import numpy as np
import pytest

import onnx2mcu
from onnx2mcu.folder.stored import open_folder
from support.onnx_graphs import OnnxGraph


@pytest.fixture
def compiled(tmp_path):
    """Compiles a graph under the name `net`, and opens the folder."""
    numbers = itertools.count()

    def run(g, *outputs, **options):
        work = tmp_path / f"model {next(numbers)}"
        work.mkdir()
        if options.get("quantize") in ("int8", "int16"):
            options["calibration"] = g.save_samples(work / "calib.npz", 32)
        model = g.save(work / "model.onnx", *outputs)
        onnx2mcu.compile(model, work / "out", onnx2mcu.Options(name="net", **options))
        return open_folder(work / "out")

    return run


@pytest.fixture
def chain(compiled):
    """Dense layers called first, second and third. `bump` is added to the second's biases.

    `stored` gives every tensor a fixed int8 scale, so that nothing else changes with it.
    """

    def run(bump=0.0, stored=False, tail=None, **options):
        g = OnnxGraph()

        def as_stored(x, scale):
            zero = np.int8(0)
            return (
                g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero) if stored else x
            )

        x = as_stored(g.input(1, 8), 0.01)
        for name in ("first", "second", "third"):
            weights, bias = g.rng.integers(-99, 100, (8, 8), np.int8), g.rng.normal(0.2, 0.1, 8)
            bias += bump if name == "second" else 0
            x = g.Gemm(
                x, g.DequantizeLinear(weights, 0.005) if stored else weights / 200, bias, name=name
            )
            x = as_stored(x if name == "third" else g.Relu(x), 0.02)
        return compiled(g, tail(g, x) if tail else x, **options)

    return run


@pytest.fixture
def wrap():
    """Puts C of the test's own around one of a folder's functions, which it calls `original`."""

    def run(folder, function, definition):
        source = folder.sources[0]
        body = source.read_text().replace(f" {function}(", " original(")
        source.write_text(f"{body}\n#include <stdlib.h>\n{definition}\n")

    return run
