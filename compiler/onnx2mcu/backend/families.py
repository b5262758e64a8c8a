"""The kernel families, by the names that targets give them."""

from collections.abc import Iterator, Mapping

from onnx2mcu.backend import plain
from onnx2mcu.backend.isa import esp32p4, esp32s3, mac16, riscv, scalar, smlad
from onnx2mcu.backend.kernel import Family, Kernel, Request

FAMILIES: Mapping[str, Family] = {
    "esp32s3": esp32s3.candidates,
    "esp32p4": esp32p4.candidates,
    "mac16": mac16.candidates,
    "riscv": riscv.candidates,
    "smlad": smlad.candidates,
    "scalar": scalar.candidates,
}


def candidates(request: Request) -> Iterator[Kernel]:
    """Those of all the target's families. The plain loops see to it that there is always one."""
    # Only they read memory that may be unaligned, and never past its end.
    is_callers = any(x.by_address for x in request.inputs)
    for name in () if is_callers else request.target.kernels:
        yield from FAMILIES[name](request)
    yield from plain.candidates(request)
