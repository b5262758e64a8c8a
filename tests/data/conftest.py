import numpy as np
import pytest

from onnx2mcu.data import load_samples
from onnx2mcu.ir.model import Port


@pytest.fixture
def port():
    def make(name="x", shape=(1, 4), dtype="float32", **more):
        return Port(name, shape, np.dtype(dtype), **more)

    return make


@pytest.fixture
def load():
    """The dataset, and its samples as one array for each port."""

    def run(path, *ports, **options):
        dataset = load_samples(path, ports, **options)
        return dataset, [np.stack(column) for column in zip(*dataset.samples, strict=True)]

    return run
