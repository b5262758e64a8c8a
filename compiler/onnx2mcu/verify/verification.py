"""`onnx2mcu verify`: the C against the numpy reference, and against ONNX Runtime."""

import hashlib
import math
from contextlib import closing
from dataclasses import dataclass, replace

from onnx2mcu.data import Dataset
from onnx2mcu.errors import require
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.model import Samples
from onnx2mcu.judge import Finding
from onnx2mcu.progress import Progress, silent
from onnx2mcu.targets import target_named
from onnx2mcu.verify.accuracy import Accuracy, Scorer, is_quantized
from onnx2mcu.verify.checker import Checker, Differs
from onnx2mcu.verify.chunks import Chunks
from onnx2mcu.verify.classes import truth_of
from onnx2mcu.verify.cores import Core
from onnx2mcu.verify.harness import core_type, open_harness
from onnx2mcu.verify.litert import LiteRtCheck, litert_difference
from onnx2mcu.verify.machine import DEFAULT_BUILD, BuildOptions, Host
from onnx2mcu.verify.quality import shortfall
from onnx2mcu.verify.ranges import InputRange, RangeCheck
from onnx2mcu.verify.runner import Difference, Runner


@dataclass(frozen=True)
class Verification:
    name: str
    place: str
    """host, or the emulated core, or the board's port."""
    passed: bool
    samples: int
    """How many agreed with the reference. Checking stops at the first that does not."""
    bit_exact: bool
    """False on a difference, and where floats agree only within the tolerance."""
    difference: Difference | None
    accuracy: Accuracy
    notices: list[str]
    inputs: list[InputRange]
    """Empty unless samples were given."""
    litert: list[Finding]
    """For a .tflite model, each part of each output against LiteRT, where that is installed."""


@dataclass(frozen=True)
class Expected:
    """What the user asks of the folder, beyond what it records."""

    min_sqnr: float | None = None
    classes: tuple[str, ...] = ()
    model_sha256: str | None = None

    def __post_init__(self) -> None:
        finite = self.min_sqnr is None or math.isfinite(self.min_sqnr)
        require(finite, "--min-sqnr must be a number of dB.")


_AS_RECORDED = Expected()


def verify(
    folder: Folder,
    dataset: Dataset | None = None,
    on: str = "host",
    progress: Progress = silent,
    *,
    expected: Expected = _AS_RECORDED,
    build: BuildOptions = DEFAULT_BUILD,
) -> Verification:
    """Builds the C in `folder` and runs it on `dataset`, or else on seeded samples."""
    require(on in ("host", "emulator"), f"--on {on!r} is unknown. Choose host or emulator.")
    machine = Host(build) if on == "host" else core_of(folder, build)
    with open_harness(folder, machine) as harness:
        return verify_with(harness, folder, dataset, progress, expected=expected)


def core_of(folder: Folder, build: BuildOptions = DEFAULT_BUILD) -> Core:
    return core_type(target_named(folder.manifest["target"]))(build)


def verify_with(
    runner: Runner,
    folder: Folder,
    dataset: Dataset | None = None,
    progress: Progress = silent,
    *,
    expected: Expected = _AS_RECORDED,
) -> Verification:
    samples = folder.samples if dataset is None else _public_samples(folder, dataset)
    calls = Chunks(samples, () if dataset is None else folder.model.streams, folder.model)
    checker = Checker(folder, runner, calls)
    recorded = folder.manifest.get("classes", ())
    truth, label_notices = truth_of(folder.model, dataset, recorded, expected.classes)
    scorer, ranges = Scorer(folder, truth), RangeCheck(folder)
    litert = LiteRtCheck(folder)
    task, done = f"Verifying on {runner.place}", 0
    progress(task, done, len(samples))
    try:
        with closing(checker.outputs()) as checked:
            for call, outputs in enumerate(checked, 1):
                litert.add(calls[call - 1], None if call % calls.per_sample else outputs)
                if call % calls.per_sample:
                    scorer.pass_by(calls[call - 1])
                    continue
                scorer.add(calls[call - 1], outputs)
                if dataset is not None:
                    ranges.add(samples[done])
                done += 1
                progress(task, done, len(samples))
        difference = scorer.fault()
    except Differs as differs:
        difference = calls.in_samples(differs.difference)
    accuracy = scorer.accuracy()
    # Made-up inputs say nothing of what quantization costs on real ones.
    made_up, min_sqnr = dataset is None, expected.min_sqnr
    if min_sqnr is not None or (is_quantized(folder) and not made_up):
        difference = difference or shortfall(accuracy, folder.manifest, min_sqnr, made_up)
    against_litert = litert.parts
    if not (made_up and is_quantized(folder)):
        difference = difference or litert_difference(against_litert, accuracy.parts)
    notices = [*(_SEEDED if dataset is None else dataset.notices), *label_notices]
    notices += [*ranges.notices(), *scorer.notices, *litert.notices, *folder.notices]
    if foreign := _foreign_parts(folder, runner, expected.model_sha256):
        message = " ".join([difference.message, *foreign] if difference else foreign)
        difference = replace(difference or Difference(""), message=message)
    return Verification(
        folder.name,
        runner.place,
        passed=difference is None,
        samples=done,
        bit_exact=checker.bit_exact and done == len(samples),
        difference=difference,
        accuracy=accuracy,
        notices=notices,
        inputs=ranges.results(),
        litert=against_litert,
    )


def _foreign_parts(folder: Folder, runner: Runner, model_sha256: str | None) -> list[str]:
    """Whether the C and the user's model are those that the manifest describes."""
    manifest, found = folder.manifest, []
    if runner.fingerprint not in (None, manifest["fingerprint"]):
        found.append(f"The C comes from another model or other options than {folder.name}.json.")
    if "record" in manifest:
        source, cause = manifest["record"]["model_sha256"], ""
    else:
        source, cause = hashlib.sha256(folder.onnx).hexdigest(), ", or with --input-value"
    if model_sha256 not in (None, source):
        found.append(f"The folder was compiled from another file than --model{cause}. Recompile.")
    return found


_SEEDED = ("The samples are seeded noise. Give --data to measure accuracy.",)


def _public_samples(folder: Folder, dataset: Dataset) -> Samples:
    wanted = folder.model.sample_ports
    require(
        [(p.name, p.shape, p.dtype) for p in wanted]
        == [(p.name, p.shape, p.dtype) for p in dataset.ports],
        f"The samples are not for the inputs that {folder.name}_run takes. Load them for those.",
    )
    require(len(dataset.samples), "There are no samples to verify with. Give at least one.")
    return dataset.samples
