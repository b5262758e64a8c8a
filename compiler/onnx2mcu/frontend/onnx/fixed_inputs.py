"""--input-value: inputs that become constants, such as a sample rate that an If depends on."""

from collections.abc import Mapping

import numpy as np
import onnx

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import ports, protos
from onnx2mcu.ir.types import BOOL, Array, DType, Shape, limits
from onnx2mcu.text import printable


def _element(number: float, dtype: DType) -> Array:
    if dtype.kind == "f":
        fits = abs(number) <= float(np.finfo(dtype).max)
    else:
        least, most = (0, 1) if dtype == BOOL else limits(dtype)
        fits = least <= number <= most and number == int(number)
    require(fits, f"its type, {dtype.name}, cannot hold {number}")
    return np.array(number, dtype)


def fix_inputs(
    model: onnx.ModelProto, values: Mapping[str, float], shapes: Mapping[str, Shape]
) -> dict[str, Shape]:
    """Gives each of those inputs an initializer, and returns the shapes of the others."""
    inputs = {protos.text(value.name): value for value in ports.true_inputs(model.graph)}
    sizes = ports.named_sizes(list(inputs.values()), shapes)
    for name, number in values.items():
        try:
            require(name in inputs, f"the inputs are {', '.join(map(printable, inputs)) or 'none'}")
            port = ports.input_port(inputs[name], shapes.get(name), sizes)
            filled = np.full(port.shape, _element(number, port.dtype))
        except InputError as error:
            raise InputError(f"--input-value cannot fix '{printable(name)}': {error}") from error
        model.graph.initializer.append(onnx.numpy_helper.from_array(filled, name))
    return {name: shape for name, shape in shapes.items() if name not in values}
