"""The constants, routines and headers of one model, each kept once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from onnx2mcu.backend.kernel import Packed, Routine
from onnx2mcu.ir.plan import WORD
from onnx2mcu.ir.types import Array
from onnx2mcu.resources import render

_UNNAMED = "\0"


@dataclass
class Constant:
    values: Array
    align: int
    layout: str = ""
    """What lies where in it."""


class Symbols:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.constants: dict[str, Constant] = {}
        self.routines: dict[str, str] = {}
        self.headers = {"onnx2mcu_math.h"}
        self.constant_bytes = 0
        self.routine_bytes = 0
        self._known: dict[object, str] = {}

    def constant(
        self, label: str, source: Array | Packed, align: int = WORD, overread: int = 0
    ) -> str:
        array, layout = (
            (source.pack(), source.layout) if isinstance(source, Packed) else (source, "")
        )
        # C has no empty arrays.
        spare = max(-(-overread // array.itemsize), int(not array.size))
        flat = np.append(array, np.zeros(spare, array.dtype))
        key = flat.dtype.name, flat.tobytes()
        if key not in self._known:
            self._known[key] = f"{self.prefix}_{label}"
            self.constants[self._known[key]] = Constant(flat, max(WORD, flat.itemsize), layout)
            self.constant_bytes += -(-flat.nbytes // WORD) * WORD
        constant = self.constants[self._known[key]]
        constant.align = max(constant.align, align)
        return self._known[key]

    def named(
        self, stem: str, sources: Mapping[str, Array | Packed], align: int = WORD
    ) -> dict[str, str]:
        return {key: self.constant(f"{stem}_{key}", x, align) for key, x in sources.items()}

    def routine(self, routine: Routine) -> str:
        text = render(f"kernels/{routine.template}.c.j2", **routine.params, name=_UNNAMED)
        if text not in self._known:
            name = f"{self.prefix}_{PurePosixPath(routine.template).name}_{len(self.routines)}"
            self._known[text] = name
            self.routines[name] = text.replace(_UNNAMED, name)
            self.routine_bytes += routine.code_bytes
        return self._known[text]
