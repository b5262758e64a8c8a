"""Makes the compiler take a family's candidate whatever it costs, so that tests reach them all."""

import random
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from onnx2mcu.backend.families import FAMILIES
from onnx2mcu.targets import Work


@contextmanager
def forced(family, candidates=None, choose=None, seed=0):
    """`choose` takes a layer's candidates and gives one. By default it draws one, by `seed`."""
    candidates = candidates or FAMILIES[family]

    def only_one(request):
        if kernels := list(candidates(request)):
            draw = random.Random(f"{seed} {request.x.shape} {request.y.shape}").choice
            yield replace((choose or draw)(kernels), work=Work(-1e9))

    with patch.dict(FAMILIES, {family: only_one}):
        yield
