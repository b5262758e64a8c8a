"""Small graphs, and their checked plans with kernels that are made up."""

from dataclasses import replace

import numpy as np

from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Origin
from onnx2mcu.ir.ops import Conv, Reduce, Window
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.schedule import Offers, check_plan, plan_memory
from onnx2mcu.targets import TARGETS, Placement, Work

ROW = 16 * 8 * 4


def needing(**needs):
    return lambda request: [Kernel("any", work=Work(1000), needs=Needs(**needs))]


def scheduled(graph, family=None, target="portable", placement=None, **options):
    offers = Offers(TARGETS[target], placement or Placement(), family or needing())
    schedule = plan_memory(graph, (), offers, **options)
    check_plan(schedule.plan)
    return schedule


def planned(*arguments, **options):
    return scheduled(*arguments, **options).plan


def conv(builder, x, channels=8, size=3):
    builder.origin = Origin(f"conv{len(builder.nodes)}")
    weights = np.random.default_rng(len(builder.nodes)).normal(
        0, 0.2, (channels, size, size, x.shape[3])
    )
    window = Window((size, size), before=(size // 2,) * 2, after=(size // 2,) * 2)
    return builder.add(Conv(weights.astype(FLOAT), np.ones(channels, FLOAT), window), x)


def add(builder, a, b):
    return builder.map(lambda x, y: ex.call("add", x, y), a, b)


def residual_network():
    builder = Builder()
    x = conv(builder, builder.input((1, 32, 16, 1), FLOAT))
    x = add(builder, x, conv(builder, conv(builder, x)))
    return builder.graph(builder.add(Reduce("mean", (1, 2)), conv(builder, x)))


def moved(plan, tensor, **changes):
    return replace(plan, places={**plan.places, tensor: plan.places[tensor]._replace(**changes)})
