"""The folder records how it was made, and `verify` reads data in the same way."""

import hashlib
import json
import shutil
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnx2mcu
from onnx2mcu import ImageOptions, InputError, Options, frontend
from onnx2mcu.record import provenance, recorded_group
from support.models import command, contents, small_cnn
from support.onnx_graphs import OnnxGraph

CLASSES = ["cat", "dog", "fox"]


def pixel_classifier(folder, gain=1.0):
    """Its class is the brightest of the first three pixels, if they were divided by 255."""
    g = OnnxGraph()
    pixels = g.Clip(g.input(1, 16), -2.0, 2.0)
    return g.save(folder / "net.onnx", g.MatMul(pixels, gain * np.eye(16)[:, :3]))


def photos(folder, names):
    for index, name in enumerate(names):
        (folder / str(name)).mkdir(parents=True)
        for copy in range(8):
            pixels = 100 + copy + 100 * (np.arange(16).reshape(4, 4) == index)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / str(name) / f"{copy}.png")
    return folder


def table(path, order, names=CLASSES):
    labels = np.arange(90) % 3
    rows = np.eye(16)[labels] + np.random.default_rng(0).uniform(0, 0.3, (90, 16)).round(3)
    lines = [[*(f"p{at}" for at in order), "label"]]
    lines += [[*row[order], names[label]] for row, label in zip(rows, labels, strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def build(folder, calibration=None, **options):
    folder.mkdir(exist_ok=True)
    options = Options(quantize=calibration and "int8", calibration=calibration, **options)
    onnx2mcu.compile(pixel_classifier(folder), folder / "out", options)
    return folder / "out"


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    work = tmp_path_factory.mktemp("pets")
    images = ImageOptions(resize="crop", std=(255,))
    return build(work, photos(work / "photos", CLASSES), images=images)


@pytest.fixture(scope="module")
def in_float(tmp_path_factory):
    return build(tmp_path_factory.mktemp("float"), images=ImageOptions(std=(255,)))


def manifest_of(out):
    return json.loads((out / "net.json").read_text())


def test_the_record(pets):
    manifest = manifest_of(pets)
    record, model = manifest["record"], (pets.parent / "net.onnx").read_bytes()
    assert manifest["classes"] == CLASSES
    assert record["model_sha256"] == hashlib.sha256(model).hexdigest()
    assert list(record["options"]) == [field.name for field in fields(Options)]
    assert record["options"]["calibration"].startswith("24 samples")
    assert list(record["ranges"].values()) == [[0.392, 0.812]]  # 100 and 207 of 255.


def test_an_option_that_is_added_later_is_recorded(tmp_path):
    @dataclass(frozen=True)
    class Later(Options):
        lanes: int = 2
        script: Path = Path("/home/someone/link.ld")

    model = frontend.load(small_cnn(tmp_path), {}).model
    options = provenance(model, "", Later(), None)["record"]["options"]
    assert (options["lanes"], options["script"]) == (2, "link.ld")


def test_the_folder_does_not_depend_on_where_its_sources_lie(tmp_path):
    one, two = (
        contents(build(tmp_path / name, table(tmp_path / f"{name}.csv", np.arange(16))))
        for name in ("one", "two")
    )
    assert one == two


def test_verify_needs_no_option_and_keeps_the_numbers_when_a_class_is_absent(pets, tmp_path):
    shutil.rmtree(photos(tmp_path, ["cat", "Dog", "fox"]) / "cat")
    done = command("verify", pets, "--data", tmp_path)
    assert done.returncode == 0 and "Accuracy 100.0%" in done.stdout, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["dog", "8", ".", "100.0%"] in rows and ["fox", ".", "8", "100.0%"] in rows
    shutil.rmtree(tmp_path / "Dog")
    assert onnx2mcu.verify(pets, tmp_path).accuracy.top1 == 1


def test_preprocessing_is_overridden_field_by_field(pets):
    manifest = manifest_of(pets)
    recorded_images = partial(recorded_group, group="images", kind=ImageOptions)
    assert recorded_images(manifest, given={"mean": (5,)}) == ImageOptions(
        "crop", "rgb", (5,), (255,)
    )
    assert recorded_images(manifest, given=ImageOptions()) == ImageOptions()
    assert recorded_images({}, given=None) == ImageOptions()


def test_inputs_outside_the_calibrated_range_are_named(pets):
    result = onnx2mcu.verify(pets, pets.parent / "photos", images={"std": (1,)})
    assert result.inputs[0].outside == 24 and result.inputs[0].most == 207
    assert any("outside the calibrated range in 24 of 24" in text for text in result.notices)


def test_class_names_that_cannot_be_numbered_are_refused(pets, in_float, tmp_path):
    photos(tmp_path, ["wolf", "dog"])
    with pytest.raises(InputError, match="has the class 'wolf'"):
        onnx2mcu.verify(pets, tmp_path)
    with pytest.raises(InputError, match=r"2 classes .* the model has 3"):
        onnx2mcu.verify(in_float, tmp_path)
    assert onnx2mcu.verify(in_float, tmp_path, classes=["wolf", "dog", "fox"]).accuracy.top1 == 1


def test_classes_that_count_from_1(in_float, tmp_path):
    assert onnx2mcu.verify(in_float, photos(tmp_path / "photos", [1, 2, 3])).accuracy.top1 == 1
    data = table(tmp_path / "test.csv", np.arange(16), [1, 2, 3])
    result = onnx2mcu.verify(in_float, data)
    assert result.accuracy.top1 is None and "3 is not one of the model's" in str(result.notices)
    assert onnx2mcu.verify(in_float, data, classes=["1", "2", "3"]).accuracy.top1 == 1


def test_columns_are_read_by_name_and_a_stray_capital_is_no_class(tmp_path):
    calibration = table(tmp_path / "calib.csv", np.arange(16))
    calibration.write_text(calibration.read_text().replace("fox", "Fox", 1))
    out = build(tmp_path, calibration)
    assert manifest_of(out)["classes"] == CLASSES
    result = onnx2mcu.verify(out, table(tmp_path / "test.csv", np.roll(np.arange(16), 1)))
    assert result.passed and result.accuracy.top1 == 1 and not result.notices


def test_a_model_with_other_external_weights_is_another_model(tmp_path):
    for gain in (1, 2):
        (work := tmp_path / str(gain)).mkdir()
        model = onnx.load(pixel_classifier(work, gain))
        onnx.save(
            model, work / "net.onnx", save_as_external_data=True, location="w", size_threshold=99
        )
    own, other = tmp_path / "1/net.onnx", tmp_path / "2/net.onnx"
    assert own.read_bytes() == other.read_bytes()
    onnx2mcu.compile(own, tmp_path / "out")
    assert onnx2mcu.verify(tmp_path / "out", model=own).passed
    assert "another file" in onnx2mcu.verify(tmp_path / "out", model=other).difference.message


def test_a_recompile_says_which_options_differ_and_keeps_that_out_of_the_folder(tmp_path):
    out, model = build(tmp_path, images=ImageOptions(std=(255,))), tmp_path / "net.onnx"
    notices = onnx2mcu.compile(model, out, Options(target="cortex-m4"))["notices"]
    assert notices[-1].endswith(": --target cortex-m4 (was portable); --std 1 (was 255).")
    assert manifest_of(out)["notices"] == notices[:-1]
    assert onnx2mcu.compile(model, out, Options(target="cortex-m4"))["notices"] == notices[:-1]


def test_missing_values_reach_only_a_model_that_looks_for_them(tmp_path):
    g = OnnxGraph()
    x = g.input(1, 3)
    filling = g.save(tmp_path / "net.onnx", g.Where(g.IsNaN(x), 20.0, x))
    onnx2mcu.compile(filling, tmp_path / "filling")
    (data := tmp_path / "test.csv").write_text("a,b,c\n1.5,,3\n4,5,NA\n7,8,\n1,2,3\n")
    result = onnx2mcu.verify(tmp_path / "filling", data)
    assert result.passed and result.samples == 4 and result.accuracy.outputs[0].max_error == 0
    assert (result.inputs[0].least, result.inputs[0].most) == (1, 8)
    g = OnnxGraph()
    onnx2mcu.compile(g.save(tmp_path / "net.onnx", g.Relu(g.input(1, 3))), tmp_path / "plain")
    with pytest.raises(InputError, match="line 2, column 2: there is no value"):
        onnx2mcu.verify(tmp_path / "plain", data)
