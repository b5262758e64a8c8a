"""Trains the whistle detector on the sounds of make_sounds.py, and writes model.onnx.

The network is small enough for numpy. The model holds the front end that it was trained with.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import soundfile
from make_sounds import CLASSES, RATE, WINDOW
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper, parser

FRAME, HOP, BANDS = 256, 160, 24
TAPS, DILATION, FILTERS = 4, 3, 16
FLOOR = 1e-3
STEPS, BATCH = 1500, 32
HANN = np.hanning(FRAME + 1)[:-1]

GRAPH = f"""
<ir_version: 8, opset_import: ["" : 17]>
whistle (float[1, {WINDOW}] wave) => (float[1, {len(CLASSES)}] scores) {{
    last = Constant <value = int64[1] {{-1}}> ()
    hop = Constant <value = int64 {{{HOP}}}> ()
    signal = Unsqueeze(wave, last)
    spectrum = STFT(signal, hop, hann)
    power = ReduceSumSquare <axes = [3], keepdims = 0> (spectrum)
    energies = MatMul(power, bands)
    floored = Add(energies, floor)
    levels = Log(floored)
    features = Transpose <perm = [0, 2, 1]> (levels)
    glides = Conv <dilations = [{DILATION}]> (features, filters, filter_bias)
    active = Relu(glides)
    pooled = ReduceMean <axes = [2], keepdims = 0> (active)
    logits = Gemm(pooled, weights, bias)
    scores = Softmax(logits)
}}
"""


def band_matrix() -> np.ndarray:
    """[bins, bands]: triangles, evenly spaced in pitch over the range of a whistle."""
    corners, hertz = np.geomspace(650, 3400, BANDS + 2), np.fft.rfftfreq(FRAME, 1 / RATE)
    return np.stack([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(BANDS)], 1)


def read_split(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """What the convolution sees, as [files, positions, bands * taps], and each file's class."""
    files = sorted(folder.glob("*/*.wav"))
    frames = sliding_window_view(np.stack([soundfile.read(file)[0] for file in files]), FRAME, 1)
    levels = np.log(np.abs(np.fft.rfft(frames[:, ::HOP] * HANN)) ** 2 @ band_matrix() + FLOOR)
    taps = sliding_window_view(levels, (TAPS - 1) * DILATION + 1, 1)[..., ::DILATION]
    labels = np.array([CLASSES.index(file.parent.name) for file in files])
    return taps.reshape(*taps.shape[:2], -1), labels


def forward(parameters: list[np.ndarray], taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    filters, filter_bias, weights, bias = parameters
    active = np.maximum(taps @ filters + filter_bias, 0)
    logits = active.mean(1) @ weights + bias
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return active, odds / odds.sum(1, keepdims=True)


def gradients(
    parameters: list[np.ndarray], taps: np.ndarray, labels: np.ndarray
) -> list[np.ndarray]:
    """Of the cross entropy. The labels are softened, so that the scores don't saturate."""
    active, scores = forward(parameters, taps)
    at_logits = (scores - 0.97 * np.eye(len(CLASSES))[labels] - 0.01) / len(labels)
    at_sums = (at_logits @ parameters[2].T)[:, None] * (active > 0) / active.shape[1]
    at_filters = np.tensordot(taps, at_sums, ([0, 1], [0, 1]))
    return [at_filters, at_sums.sum((0, 1)), active.mean(1).T @ at_logits, at_logits.sum(0)]


def train(taps: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """RMSprop, with a rate that falls to zero."""
    rng = np.random.default_rng(0)
    shapes = (BANDS * TAPS, FILTERS), FILTERS, (FILTERS, len(CLASSES)), len(CLASSES)
    parameters = [rng.normal(0, 0.03, shape) for shape in shapes]
    squares = [np.zeros(shape) for shape in shapes]
    for rate in np.linspace(0.005, 0, STEPS):
        batch = rng.integers(len(labels), size=BATCH)
        slopes = gradients(parameters, taps[batch], labels[batch])
        for values, square, slope in zip(parameters, squares, slopes, strict=True):
            square += 0.05 * (slope**2 - square)
            values -= rate * slope / (np.sqrt(square) + 1e-8)
    return parameters


def export(parameters: list[np.ndarray], path: Path) -> None:
    filters, filter_bias, weights, bias = parameters
    constants = {
        "hann": HANN,
        "bands": band_matrix(),
        "floor": FLOOR,
        "filters": filters.T.reshape(FILTERS, BANDS, TAPS),
        "filter_bias": filter_bias,
        "weights": weights,
        "bias": bias,
    }
    model = parser.parse_model(GRAPH)
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, "f4"), name))
    onnx.checker.check_model(model)
    onnx.save(model, path)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path, help="What make_sounds.py wrote.")
    folder = arguments.parse_args().folder
    parameters = train(*read_split(folder / "train"))
    taps, labels = read_split(folder / "test")
    right = forward(parameters, taps)[1].argmax(1) == labels
    print(f"accuracy on {len(right)} test sounds: {right.mean():.1%}")
    export(parameters, Path(__file__).with_name("model.onnx"))


if __name__ == "__main__":
    main()
