"""Makes the compiler take a family's candidate whatever it costs, so that tests reach them all."""

import random
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from onnx2mcu.backend import families
from onnx2mcu.schedule import Offers


@contextmanager
def forced(family, candidates=None, choose=None, seed=0):
    """`choose` takes a layer's candidates and gives one. By default it draws one, by `seed`."""
    candidates = candidates or families.FAMILIES[family]

    def only_one(request):
        if family in request.target.kernels and (kernels := list(candidates(request))):
            draw = random.Random(f"{seed} {request.x.shape} {request.y.shape}").choice
            return [(choose or draw)(kernels)]
        return families.candidates(request)

    with patch("onnx2mcu.codegen.Offers", partial(Offers, family=only_one)):
        yield
