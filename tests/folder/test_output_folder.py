import json
import shutil
from pathlib import Path

import pytest

import onnx2mcu
from onnx2mcu import InputError
from onnx2mcu.folder.naming import checked_name, default_name
from support.models import compiled, contents, small_cnn


@pytest.fixture
def model(tmp_path):
    return small_cnn(tmp_path)


def test_the_same_input_gives_the_same_files_and_is_left_alone(model, tmp_path):
    before = model.read_bytes()
    first, second = (compiled(model, tmp_path / name, "int8") for name in "ab")
    assert contents(first) == contents(second)
    assert model.read_bytes() == before
    listed = json.loads((first / "net.json").read_text())["files"]
    assert [".onnx2mcu-folder.json", *listed] == sorted(map(str, contents(first)))


def test_a_new_compile_removes_its_own_stale_files_and_no_others(model):
    out = compiled(model, quantize="int8", target="esp32")
    (out / "notes.txt").write_text("mine")
    manifest = json.loads((out / "net.json").read_text())
    manifest["files"] += ["onnx2mcu_old.h", "../net.onnx"]
    (out / "net.json").write_text(json.dumps(manifest))
    (out / "onnx2mcu_old.h").write_text("")
    compiled(model)
    assert (out / "notes.txt").read_text() == "mine" and model.exists()
    assert not (out / "onnx2mcu_old.h").exists()


@pytest.mark.parametrize(
    ("options", "words"), [({"ram_limit": 8}, "least RAM"), ({"name": "b"}, "one folder")]
)
def test_a_refusal_changes_nothing(model, options, words):
    before = contents(out := compiled(model))
    with pytest.raises(InputError, match=words):
        compiled(model, **options)
    assert contents(out) == before


def test_a_strangers_file_is_never_replaced(model, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"CMakeLists\.txt, which onnx2mcu did not write"):
        compiled(model, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("file", ["net.json", "net.verify.npz"])
def test_a_damaged_folder_is_named_and_can_be_compiled_again(model, file):
    out = compiled(model)
    (out / file).write_bytes((out / file).read_bytes()[:100])
    with pytest.raises(InputError, match=f"{file} is missing or damaged"):
        onnx2mcu.verify(out)
    assert onnx2mcu.verify(compiled(model)).passed


def test_a_folder_verifies_after_it_is_moved_away_from_its_model(tmp_path):
    shutil.move(compiled(small_cnn(tmp_path / "here"), quantize="int8"), tmp_path / "there")
    shutil.rmtree(tmp_path / "here")
    result = onnx2mcu.verify(tmp_path / "there")
    assert result.passed and result.bit_exact and result.accuracy.sqnr > 25


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("kws.onnx", "kws"),
        ("my-net v2.1.onnx", "my_net_v2_1"),
        ("features.onnx", "features_model"),
        ("Time.onnx", "Time_model"),
        ("3d.onnx", "model_3d"),
        ("温度.onnx", "model"),
        ("onnx2mcu_status.onnx", "model_onnx2mcu_status"),
    ],
)
def test_default_names(file, name):
    assert checked_name(default_name(Path(file))) == name


@pytest.mark.parametrize("name", ["", "1a", "a-b", "../a", "math", "a\n"])
def test_bad_names_are_refused(name):
    with pytest.raises(InputError, match="--name"):
        checked_name(name)


@pytest.mark.parametrize("name", ["floats", "integers"])
def test_folders_of_format_1_still_open(tmp_path, name):
    """Between them they hold every operator of the IR. Never regenerate the archive."""
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    result = onnx2mcu.verify(tmp_path / name, min_sqnr=20)
    assert result.passed and result.samples == 8, result.difference
    assert (
        f"components/onnx2mcu_{name}/{name}.c"
        in onnx2mcu.project(tmp_path / name, tmp_path / "app").files
    )


@pytest.mark.parametrize("name", ["boxes", "forest", "frame", "sound", "variables"])
def test_folders_of_format_2_still_open(tmp_path, name):
    """They hold what format 1 had no tags for. Never regenerate the archive."""
    shutil.unpack_archive(Path(__file__).with_name("format2.zip"), tmp_path)
    result = onnx2mcu.verify(tmp_path / name)
    assert result.passed and result.samples > 0, result.difference
    files = onnx2mcu.project(tmp_path / name, tmp_path / "app").files
    assert f"components/onnx2mcu_{name}/{name}.c" in files
