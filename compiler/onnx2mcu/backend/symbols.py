"""The constants, routines and headers of one model, each kept once."""

from pathlib import PurePosixPath

import numpy as np

from onnx2mcu.backend.kernel import Packed, Routine
from onnx2mcu.ir.types import Array
from onnx2mcu.resources import render

_UNNAMED = "\0"


class Symbols:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.constants: dict[str, Array] = {}
        self.layouts: dict[str, str] = {}
        self.routines: dict[str, str] = {}
        self.headers = {"onnx2mcu_math.h"}
        self.constant_bytes = 0
        self._known: dict[object, str] = {}

    def constant(self, label: str, constant: Array | Packed) -> str:
        array = constant.pack() if isinstance(constant, Packed) else constant
        # C has no empty arrays.
        flat = np.ravel(array) if array.size else np.zeros(1, array.dtype)
        key = flat.dtype.name, flat.tobytes()
        if key not in self._known:
            self._known[key] = f"{self.prefix}_{label}"
            self.constants[self._known[key]] = flat
            if isinstance(constant, Packed):
                self.layouts[self._known[key]] = constant.layout
            self.constant_bytes += -(-flat.nbytes // 4) * 4
        return self._known[key]

    def routine(self, routine: Routine) -> str:
        text = render(f"kernels/{routine.template}.c.j2", **routine.params, name=_UNNAMED)
        if text not in self._known:
            name = f"{self.prefix}_{PurePosixPath(routine.template).name}_{len(self.routines)}"
            self._known[text] = name
            self.routines[name] = text.replace(_UNNAMED, name)
        return self._known[text]
