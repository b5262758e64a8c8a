"""Writes WAV files of whistles and of other sounds, with a sub-folder for each class."""

import argparse
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
WINDOW = 6400
CLASSES = ("background", "falling", "rising")
"""In the order of text, which is how onnx2mcu numbers sub-folders."""


def noise(rng: np.random.Generator, length: int) -> np.ndarray:
    """Anything from a hiss to a rumble, from barely audible to loud."""
    spectrum = np.fft.rfft(rng.standard_normal(length))
    tilt = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 50) ** -rng.uniform(0, 1)
    sound = np.fft.irfft(spectrum * tilt, length)
    return sound / sound.std() * 10 ** rng.uniform(-4, -2)


def whistle(rng: np.random.Generator, octaves: float) -> np.ndarray:
    """A tone that glides by so many octaves."""
    progress = np.linspace(0, 1, int(RATE * rng.uniform(0.2, 0.35)))
    pitch = rng.uniform(1100, 2000) * 2 ** (octaves * (progress - 0.5))
    swell = np.sin(np.pi * progress).clip(0) ** 0.5
    return np.sin(2 * np.pi * np.cumsum(pitch) / RATE) * swell * 10 ** rng.uniform(-1.5, -0.3)


def clip(rng: np.random.Generator, name: str) -> np.ndarray:
    """The background has steady tones, knocks and silence, so that none counts as a whistle."""
    if name != "background":
        event = whistle(rng, rng.uniform(0.6, 1.2) * (1 if name == "rising" else -1))
    else:
        knock = noise(rng, 1600) * np.exp(-np.arange(1600) / 300) * 20
        event = (whistle(rng, rng.uniform(-0.05, 0.05)), knock, np.zeros(1))[rng.integers(3)]
    start = rng.integers(WINDOW - len(event))
    sound = noise(rng, WINDOW)
    sound[start : start + len(event)] += event
    sound[: rng.integers(2 * WINDOW) * (rng.random() < 0.1 and name == "background")] = 0
    return sound.clip(-1, 1)


def scene(rng: np.random.Generator) -> np.ndarray:
    """Six seconds: a rising whistle at 1 s, a steady one at 2.5 s and a falling one at 4 s."""
    sound = noise(rng, 6 * RATE)
    for second, octaves in (1, 0.9), (2.5, 0), (4, -0.9):
        event = whistle(rng, octaves)
        sound[int(second * RATE) :][: len(event)] += event
    return sound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    for split, count in ("train", 200), ("test", 30):
        for name in CLASSES:
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for take in range(count):
                soundfile.write(folder / split / name / f"{take}.wav", clip(rng, name), RATE)
    soundfile.write(folder / "scene.raw", scene(rng), RATE, "PCM_16", "LITTLE")


if __name__ == "__main__":
    main()
