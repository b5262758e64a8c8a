from onnx2mcu.backend.kernel import Kernel, Request


def select(request: Request) -> Kernel | None:
    return None
