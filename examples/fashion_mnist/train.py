"""Trains the example network, and writes model.onnx, calib.npz and test.npz beside this file.

Needs PyTorch, onnx and the Fashion-MNIST files (`apt install dataset-fashion-mnist`).
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

HERE = Path(__file__).resolve().parent
EPOCHS = 3
BATCH = 64
CALIBRATION_SAMPLES = 200
TEST_SAMPLES = 500


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images as bytes, shaped [samples, 1, 28, 28], and their classes."""

    def read(kind: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes).copy()

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


def separable(inputs: int, outputs: int, stride: int = 1):
    depthwise = convolution(inputs, inputs, 3, stride, groups=inputs)
    return nn.Sequential(depthwise, nn.ReLU(), convolution(inputs, outputs, 1))


class Network(nn.Module):
    """Takes pixels from 0 to 255: the first BatchNorm absorbs their scale."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16, 3, stride=2)
        self.reduce = separable(16, 32, stride=2)
        self.residual = separable(32, 32)
        self.pool = nn.MaxPool2d(3, stride=2)
        self.classify = nn.Linear(32 * 3 * 3, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.reduce(self.stem(image).relu()).relu()
        x = (x + self.residual(x)).relu()
        return self.classify(self.pool(x).flatten(1))


def train(network: Network, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(images))[: steps * BATCH].view(steps, BATCH):
            loss = nn.functional.cross_entropy(network(images[batch].float()), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")


def export(network: Network, path: Path) -> None:
    """Leaves BatchNormalization in the file, for the compiler to fuse."""
    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(dim=1)).eval(),
        (torch.zeros(1, 1, 28, 28),),
        path,
        input_names=["image"],
        output_names=["probabilities"],
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
    onnx.checker.check_model(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().data
    images, labels = read_split(folder, "train")
    test_images, test_labels = read_split(folder, "t10k")

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = Network().to(memory_format=torch.channels_last)
    train(network, torch.from_numpy(images), torch.from_numpy(labels).long())
    with torch.no_grad():
        guesses = network.eval()(torch.from_numpy(test_images).float()).argmax(1).numpy()
    print(f"accuracy on {len(guesses)} test images: {np.mean(guesses == test_labels):.2%}")

    export(network, HERE / "model.onnx")
    np.savez_compressed(HERE / "calib.npz", image=images[:CALIBRATION_SAMPLES])
    np.savez_compressed(
        HERE / "test.npz", image=test_images[:TEST_SAMPLES], labels=test_labels[:TEST_SAMPLES]
    )


if __name__ == "__main__":
    main()
