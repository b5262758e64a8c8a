"""Which nodes to try in float when 16 bits are not enough, the likeliest and cheapest first."""

from collections.abc import Iterable, Sequence

from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.model import Model, State
from onnx2mcu.quantize.calibrated.evidence import Evidence
from onnx2mcu.quantize.calibrated.states import Limits, slow_states
from onnx2mcu.quantize.calibrated.trial import Trial
from onnx2mcu.quantize.stacks import all_nodes

_CULPRIT = 10.0
"""A tensor is blamed if its noise alone comes within this many dB of the goal."""
_MOST_BLAMED = 3


def is_heavy(node: Node) -> bool:
    return node.op.has_weights


def around_coarse_tensors(trial: Trial, goal: float, heavy: bool) -> list[Node]:
    """The nodes that write and read tensors whose values span more than 16 bits."""
    known, found = trial.planner.known, list[Node]()
    for group in trial.planner.too_coarse(goal + _CULPRIT):
        writers = (x.producer for x in group.members)
        around = [node for node in (*writers, *known.users(group)) if node]
        if heavy or not any(map(is_heavy, around)):
            found += around
    return found


def on_state_cycles(model: Model, states: Sequence[State]) -> list[Node]:
    """Between a state's two ends, a change of under half a step is lost on every call."""
    graph = model.graph
    after = {graph.inputs[state.input] for state in states}
    for node in graph.nodes:
        if not after.isdisjoint(node.inputs):
            after.update(node.outputs)
    before, found = {graph.outputs[state.output] for state in states}, []
    for node in reversed(graph.nodes):
        if not before.isdisjoint(node.outputs):
            before.update(node.inputs)
            found += [] if after.isdisjoint(node.inputs) else [node]
    return found


def around_slow_states(evidence: Evidence, limits: Limits) -> list[Node]:
    """Filters and counters, whose faults may show only long after the samples end."""
    cycles = (on_state_cycles(evidence.model, [x]) for x in slow_states(evidence, limits))
    return [node for cycle in cycles if not any(map(is_heavy, cycle)) for node in cycle]


def noisiest(trial: Trial) -> list[Node]:
    """The nodes at which the measured noise rises most above that of what they read."""
    shares: dict[Node | None, float] = {}
    rises: dict[Node, float] = {}
    for node in all_nodes(trial.planner.known.model.graph):
        before = max((shares.get(x.producer, 0) for x in node.inputs), default=0)
        measured = trial.noise.get(node.origin.name)
        shares[node] = before if measured is None else min(10 ** (-measured.sqnr / 10), 1)
        rises[node] = shares[node] - before
    ranked = sorted(rises, key=lambda node: -rises[node])[:_MOST_BLAMED]
    return [node for node in ranked if rises[node] > rises[ranked[0]] / 10]


def with_feeders(nodes: Iterable[Node]) -> list[Node]:
    """A node that magnifies noise is helped only if what it reads is not rounded."""
    own = list(nodes)
    return [*own, *(x.producer for node in own for x in node.inputs if x.producer)]
