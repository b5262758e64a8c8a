"""Whether what quantization has left of a model is good enough."""

import math

from onnx2mcu.folder.manifest import Manifest
from onnx2mcu.judge import USABLE
from onnx2mcu.verify.accuracy import Accuracy
from onnx2mcu.verify.runner import Difference

_CLEAR_DROP = 0.03
_CLEAR_DEVIATIONS = 2.5
"""Of McNemar's test: harmless noise wins as many samples as it loses, give or take."""
_PARTS_NAMED = 3
_GIVE_DATA = "These inputs are made up: give real ones with --data."
_REMEDY = "Calibrate with samples like these, or quantize to a wider type."


def shortfall(
    accuracy: Accuracy, manifest: Manifest, min_sqnr: float | None, made_up: bool
) -> Difference | None:
    """`min_sqnr` sets the bar. One that the compile was given can only lower it."""
    if not accuracy.parts:
        unmeasured = "The SQNR against ONNX Runtime cannot be measured, and --min-sqnr asks for it."
        return None if min_sqnr is None else Difference(unmeasured)
    bar = min_sqnr
    if bar is None:
        accepted = manifest["record"]["options"].get("min_sqnr") if "record" in manifest else None
        bar = USABLE.sqnr if accepted is None else min(float(accepted), USABLE.sqnr)
    problems = []
    if poor := sorted((x for x in accuracy.parts if x.sqnr < bar), key=lambda x: x.sqnr):
        named = ", and ".join(map(str, poor[:_PARTS_NAMED]))
        problems.append(
            f"The model is ruined on these samples: against ONNX Runtime, {named}."
            if min_sqnr is None
            else f"Against ONNX Runtime, {named}; --min-sqnr asks for {bar:g} dB."
        )
    # Whoever accepts ruined outputs accepts their classes too.
    if bar >= USABLE.sqnr and _drops_clearly(accuracy):
        problems.append(
            f"The accuracy falls to {accuracy.top1:.1%} from ONNX Runtime's "
            f"{accuracy.onnxruntime_top1:.1%}."
        )
    advice = _GIVE_DATA if made_up else _REMEDY
    return Difference(" ".join([*problems, advice])) if problems else None


def _drops_clearly(accuracy: Accuracy) -> bool:
    if accuracy.top1 is None or accuracy.onnxruntime_top1 is None:
        return False
    chance = _CLEAR_DEVIATIONS * math.sqrt(accuracy.lost + accuracy.gained)
    is_large = accuracy.onnxruntime_top1 - accuracy.top1 > _CLEAR_DROP
    return is_large and accuracy.lost - accuracy.gained > chance
