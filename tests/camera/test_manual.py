"""The commands and the C of docs/cameras.md, with a stand-in for the camera's driver."""

import re
import shlex

import numpy as np
from PIL import Image, ImageOps

import onnx2mcu
from onnx2mcu.data.pixels import packed
from support.c import build_and_run
from support.models import EXAMPLE, ROOT, command
from support.onnx_graphs import OnnxGraph

PAGE = (ROOT / "docs" / "cameras.md").read_text()
LOOP, BOXES = re.findall(r"```c\n(.*?)```", PAGE, re.DOTALL)

DRIVER = """
#include <stdint.h>
#include <stdio.h>
enum { ESP_OK, PIXFORMAT_RGB565, FRAMESIZE_QQVGA };
typedef struct { int pixel_format, frame_size; } camera_config_t;
typedef struct { uint8_t *buf; size_t len; } camera_fb_t;
static uint8_t pixels[160 * 120 * 2];
static camera_fb_t taken;
static int esp_camera_init(const camera_config_t *config) { return !config->pixel_format; }
static camera_fb_t *esp_camera_fb_get(void) {
    taken.buf = pixels, taken.len = fread(pixels, 1, sizeof pixels, stdin);
    return taken.len ? &taken : NULL;
}
static void esp_camera_fb_return(camera_fb_t *frame) { frame->buf = NULL; }
"""


def test_the_loop_names_the_clothes_in_front_of_the_camera(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    (lines,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    for line in lines.replace("\\\n", "").splitlines():
        done = command(*shlex.split(line)[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    (tmp_path / "esp_camera.h").write_text(DRIVER)
    with np.load(EXAMPLE / "test.npz") as data:
        images, labels = data["image"][:40, 0], data["labels"][:40]
    views = (ImageOps.pad(Image.fromarray(x).convert("RGB"), (160, 120)) for x in images)
    frames = b"".join(packed(view, "rgb565").tobytes() for view in views)
    main = LOOP + "int main(void) { camera_config_t config = {0, 0}; watch(config); return 0; }\n"
    done = build_and_run(tmp_path / "build" / "fashion", main, frames, [f"-I{tmp_path}"])
    assert np.mean(np.array(re.findall(rb"class (\d)", done.stdout), int) == labels) >= 0.75


def test_the_boxes_are_printed(tmp_path):
    """Each quarter of the picture is a box, whose score is its brightness."""
    g = OnnxGraph()
    light = g.AveragePool(g.input(1, 1, 8, 8), kernel_shape=[4, 4], strides=[4, 4])
    light = g.Reshape(light, [1, 4, 1])
    quarters = [[[x, y, x + 4.0, y + 4] for y in (0, 4) for x in (0, 4)]]
    outputs = g.Concat(g.Sub(1.0, light), light, axis=2), g.Add(g.Mul(light, 0.0), quarters)
    images = onnx2mcu.ImageOptions(std=(255,))
    options = onnx2mcu.Options(name="faces", frame="gray:8x8", images=images, boxes="ssd:0.7")
    onnx2mcu.compile(g.save(tmp_path / "net.onnx", *outputs), tmp_path / "out", options)
    frame = np.kron(np.array([[0, 204], [255, 100]], np.uint8), np.ones((4, 4), np.uint8))
    main = "int main(void) { uint8_t x[64]; if (fread(x, 64, 1, stdin)) print_boxes(x); return 0; }"
    done = build_and_run(tmp_path / "out", f"{BOXES}{main}\n", frame.tobytes())
    assert done.stdout == b"0 4 4 8: 1 for class 1\n4 0 8 4: 0.8 for class 1\n"
