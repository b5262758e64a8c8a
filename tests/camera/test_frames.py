"""A frame's prefix gives what Pillow gives, in the reference and in C."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

import onnx2mcu
from onnx2mcu import passes
from onnx2mcu.data import ImageOptions
from onnx2mcu.data.frames import frame_port, input_of
from onnx2mcu.data.pixels import PIXEL_BYTES, packed, unpacked
from onnx2mcu.errors import InputError
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, INT8, UINT8, Quant
from support.board import FakeBoard, build_firmware
from support.c import build_and_run, compile_graph
from support.models import compiled, small_cnn

UNALIGNED = """
#include <stdio.h>
#include <stdlib.h>
#include "net.h"
int main(void) {
    uint8_t *frame = malloc(NET_FRAME_BYTES + 1);
    if (net_invoke_frame(NULL) != ONNX2MCU_NULL_ARGUMENT || !net_self_test()) return 1;
    if (!fread(frame + 1, NET_FRAME_BYTES, 1, stdin) || net_invoke_frame(frame + 1)) return 2;
    fwrite(net_output_0(), NET_OUTPUT_0_BYTES, 1, stdout);
    free(frame);
    return 0;
}
"""


def framed(shape, text, quant=None, **images):
    """A model that returns its input, and a random frame."""
    builder, port = Builder(), Port("image", shape, FLOAT, quant)
    graph = builder.graph(builder.input(shape, INT8 if quant else FLOAT))
    argument = frame_port(port, text, ImageOptions(**images))
    frame = np.random.default_rng(0).integers(0, 256, argument.shape, UINT8)
    return passes.with_frame(Model(graph, (port,), (port,)), argument), frame


def expected(model, frame):
    port = model.inputs[0].frame.source
    return port.to_stored(input_of(model.inputs[0].frame, frame), model.graph.outputs[0].dtype)


@pytest.mark.parametrize("pixels", PIXEL_BYTES)
@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_the_prefix_gives_pillows_bytes(pixels, resize):
    rng = np.random.default_rng(len(pixels + resize))
    for _ in range(20):
        height, width, rows, half = rng.integers(5, 50, 4).tolist()
        channels, order = rng.choice([1, 3]).item(), rng.choice(["rgb", "bgr"]).item()
        shape = [(1, height, width, channels), (channels, height, width)][rng.integers(2)]
        options = {"resize": resize, "channel_order": order, "mean": (1, 2, 3)[:channels]}
        model, frame = framed(shape, f"{pixels}:{2 * half}x{rows}", **options)
        np.testing.assert_array_equal(run_graph(model.graph, [frame])[0], expected(model, frame))


def test_padding_is_pillows():
    model, frame = framed((1, 20, 20, 3), "rgb888:37x16", resize="pad")
    want = ImageOps.pad(Image.fromarray(frame[0]), (20, 20), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(run_graph(model.graph, [frame])[0][0], want)


@pytest.mark.parametrize(
    ("pixels", "red"),
    [("rgb565", [0xF8, 0, 0xF8, 0]), ("bgr888", [0, 0, 255] * 2), ("yuv422", [81, 90, 81, 240])],
)
def test_the_bytes_of_red(pixels, red):
    frame = packed(Image.new("RGB", (2, 1), "red"), pixels)
    assert frame.ravel().tolist() == red
    np.testing.assert_allclose(unpacked(frame, pixels, "RGB"), [[[255, 0, 0]] * 2], atol=1)


@pytest.mark.parametrize(
    ("shape", "text", "quant", "resize"),
    [
        ((1, 12, 12, 3), "rgb565:40x30", Quant.of([1, 2, 3], -128, 3), "stretch"),
        ((1, 12, 12, 3), "yuv422:40x30", Quant.of(1, -128), "pad"),
        ((1, 12, 12, 3), "bgr888:12x50", None, "stretch"),
        ((1, 144), "gray:12x12", Quant.of(np.arange(1, 145), 0, 1), "none"),
    ],
)
def test_the_c_reads_an_unaligned_frame_in_place(shape, text, quant, resize, tmp_path):
    model, frame = framed(shape, text, quant, resize=resize)
    folder = compile_graph(model, tmp_path, optimize="ram")
    done = build_and_run(folder.path, UNALIGNED, frame.tobytes())
    assert (done.returncode, done.stdout) == (0, expected(model, frame).tobytes())
    assert [x["bytes"] for x in folder.manifest["buffers"] if x["kind"] == "input"] == [16]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_cnn(tmp_path_factory.mktemp("cnn"))


def test_pictures_frames_and_inputs_are_all_samples(model, tmp_path):
    pictures = np.random.default_rng(0).integers(0, 256, (12, 3, 4, 3), UINT8)
    (tmp_path / "photos").mkdir()
    frames = []
    for index, picture in enumerate(pictures):
        image = Image.fromarray(picture).resize((64, 48), Image.Resampling.BICUBIC)
        image.save(tmp_path / "photos" / f"{index}.png")
        frames.append(packed(image, "rgb565"))
    np.save(tmp_path / "frames.npy", frames)
    options = onnx2mcu.Options(
        frame="RGB565:64X48",
        images=ImageOptions(mean=(127.5,), std=(127.5,)),
        quantize="int8",
        calibration=tmp_path / "photos",
        optimize="ram",
    )
    manifest = onnx2mcu.compile(model, tmp_path / "out", options)
    assert manifest["arena_bytes"] < frames[0].size / 2
    assert not any(layer["dtype"] == "float32" for layer in manifest["layers"])
    by_picture, by_frame = (
        onnx2mcu.verify(tmp_path / "out", tmp_path / data) for data in ("photos", "frames.npy")
    )
    assert by_picture.passed and by_picture.bit_exact
    assert by_picture.accuracy.sqnr == by_frame.accuracy.sqnr > 25


def test_a_float_model_agrees_with_onnx_runtime_on_its_own_inputs(model, tmp_path):
    images = ImageOptions(mean=(127.5,), std=(127.5,), resize="crop")
    out = compiled(model, tmp_path, frame="yuv422:32x24", images=images)
    assert json.loads((out / "net.json").read_text())["inputs"][0]["frame"]["width"] == 32
    result = onnx2mcu.verify(out, model.parent / "samples.npz")
    assert result.passed and result.accuracy.sqnr > 80
    with pytest.raises(InputError, match="compiled into the C"):
        onnx2mcu.verify(out, model.parent / "samples.npz", images={"std": (1,)})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frame": "320x240"}, "PIXELS:WxH"),
        ({"frame": "jpeg:320x240"}, "Decode a JPEG"),
        ({"frame": "yuv422:33x24"}, "width cannot be 33"),
        ({"frame": "gray:9000x24"}, "2 to 4096"),
        ({"frame": "gray:32x24", "images": ImageOptions(resize="none")}, "takes 12 x 12"),
        ({"frame": "gray:32x24", "quantize": "int8"}, "Set --mean and --std"),
    ],
)
def test_refusals(model, tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        compiled(model, tmp_path, **options)


def test_the_firmware_tests_itself_and_takes_frames_from_the_host(model, tmp_path):
    out = compiled(model, tmp_path / "out", frame="rgb565:16x8", images=ImageOptions(std=(255,)))
    firmware = build_firmware(out, tmp_path / "app")
    log = subprocess.check_output([firmware], stdin=subprocess.DEVNULL, text=True)
    assert "PASS" in log and "FAIL" not in log
    with FakeBoard(firmware) as board:
        assert onnx2mcu.verify(out, port=board.port).passed
