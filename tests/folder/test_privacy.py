"""No calibration sample reaches a folder or an application, and those of format 1 are removed."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnx2mcu
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.ir.reference import stored_inputs
from support.models import compiled, contents, small_cnn


def holders(folder, secrets):
    """The files that have one of the arrays, packed or as a list of bytes in C."""
    found = []
    for file, content in contents(folder).items():
        if content.startswith(b"PK"):
            content = b"".join(array.tobytes() for array in np.load(folder / file).values())
        content += bytes(int(number) % 256 for number in re.findall(rb"\b\d{1,3}\b", content))
        found += [file.name] * any(secret.tobytes() in content for secret in secrets)
    return found


@pytest.fixture
def old(tmp_path):
    """A folder of format 1, and its samples' first input: as given, and as the arena holds it."""
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    folder = tmp_path / "integers"
    arrays, model = np.load(folder / "integers.verify.npz"), open_folder(folder).model
    samples = list(
        zip(*(arrays[f"samples{i}"] for i in range(len(model.public_inputs))), strict=True)
    )
    secrets = [x for sample in samples for x in (sample[0], stored_inputs(model, sample)[0])]
    assert holders(folder, secrets) == ["integers.verify.npz"]
    return folder, secrets


def test_no_sample_is_stored_and_the_application_has_no_float_model(tmp_path):
    model = small_cnn(tmp_path)
    folder = open_folder(compiled(model, quantize="int8"))
    onnx2mcu.project(folder.path, tmp_path / "app")
    images = list(np.load(tmp_path / "samples.npz")["image"].reshape(-1, 1, 3, 12, 12))
    secrets = images + [stored_inputs(folder.model, [image])[0] for image in images]
    assert holders(folder.path, secrets) == holders(tmp_path / "app", secrets) == []
    original = [np.frombuffer(folder.onnx, np.uint8)]
    assert holders(folder.path, original) and not holders(tmp_path / "app", original)


def test_project_does_not_pass_old_samples_on(old, tmp_path):
    folder, secrets = old
    before = contents(folder)
    notices = onnx2mcu.project(folder, tmp_path / "app").notices
    assert holders(tmp_path / "app", secrets) == [] and contents(folder) == before
    assert any("Compile the model again" in notice for notice in notices)


def test_a_compile_over_format_1_keeps_edits_and_no_sample(old, tmp_path):
    folder, secrets = old
    for file in ("integers.c", "CMakeLists.txt"):
        (folder / file).write_text("mine")
    compiled(small_cnn(tmp_path), folder, name="integers")
    assert holders(folder, secrets) == []
    assert {(folder / f"{f}.edited").read_text() for f in ("integers.c", "CMakeLists.txt")} == {
        "mine"
    }
    assert open_folder(folder).manifest["format"] == 2 and onnx2mcu.verify(folder).passed


def test_an_old_application_loses_its_samples_and_keeps_its_edits(old, tmp_path):
    (folder, secrets), app = old, tmp_path / "app"
    numbers = ", ".join(map(str, secrets[1].tobytes()))
    vectors = f"const uint8_t model_vectors[] = {{\n    {numbers},\n}};\n".encode()
    files = {f"components/onnx2mcu_integers/{f}": data for f, data in contents(folder).items()}
    files["main/firmware_model.c"] = vectors
    digests = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
    files[".onnx2mcu-project.json"] = json.dumps({"name": "integers", "files": digests}).encode()
    files["main/firmware_model.c"] = files["main/firmware_model.c.edited"] = vectors + b"/* mine */"
    archive = "components/onnx2mcu_integers/integers.verify.npz"
    files[f"{archive}.edited"] = files[archive]
    for file, data in files.items():
        (app / file).parent.mkdir(parents=True, exist_ok=True)
        (app / file).write_bytes(data)
    assert len(holders(app, secrets)) == 4
    assert any("fullclean" in notice for notice in onnx2mcu.project(folder, app).notices)
    assert holders(app, secrets) == []
    assert sum(b"/* mine */" in data for data in contents(app).values()) == 2
