"""The failures that a user can act on. Anything else is a fault in onnx2mcu."""


class Onnx2McuError(Exception):
    """Its message names the file, node or option, the cause and the way out."""

    exit_status = 2


class InputError(Onnx2McuError):
    """A model, a data file or an option cannot be used."""


class ToolError(Onnx2McuError):
    """A compiler, an emulator or a board is missing or failed."""

    exit_status = 3


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)
