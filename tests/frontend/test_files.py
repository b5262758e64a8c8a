"""Files that are not what they seem, and weights in files of their own."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest

from onnx2mcu import frontend
from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx import files
from support.onnx_graphs import OnnxGraph

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "contents")
    return stream.getvalue()


def dense():
    g = OnnxGraph()
    return g, g.proto(g.Gemm(g.input(1, 4), g.weights(4, 3), g.weights(3)))


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (b"\x18\0\0\0TFL3" + bytes(64), "starts like TensorFlow Lite"),
        (LFS_POINTER, "git lfs pull"),
        (zipped("archive/data.pkl"), "is a PyTorch checkpoint, not ONNX"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "is a PyTorch checkpoint, not ONNX"),
        (pickle.dumps({"weights": 1}), "pickle"),
        (zipped("metadata.json"), "Keras"),
        (zipped("x.npy"), "NumPy"),
        (b"\x89HDF\r\n\x1a\n" + bytes(9), "HDF5"),
        (b'\x10\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (gzip.compress(b"model", mtime=0), "Unpack"),
        (b"\n<!DOCTYPE html><p>", "web page"),
        (b"ir_version: 9\n", "text file"),
        (bytes(100), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named_for_what_it_is(front, contents, words):
    front.path.write_bytes(contents)
    message = front.refusal()
    assert message.startswith("model.onnx: ") and words in message


def test_every_truncation_is_refused_as_one(front):
    data = dense()[1].SerializeToString()
    for length in range(1, len(data)):
        front.path.write_bytes(data[:length])
        assert "truncated" in front.refusal(), length


def test_damage_anywhere_never_raises_anything_else(front):
    data, rng, refused = dense()[1].SerializeToString(), np.random.default_rng(0), 0
    for position in range(len(data)):
        for byte in (0xFF, rng.integers(32)):
            front.path.write_bytes(data[:position] + bytes([byte]) + data[position + 1 :])
            try:
                frontend.load(front.path, {})
            except InputError as error:
                refused += 1
                assert str(error).replace("\n", "").isprintable()
    assert refused


def test_a_missing_file_a_folder_and_a_huge_file(front, monkeypatch):
    assert "no such file" in front.refusal()
    front.path.mkdir()
    assert "folder" in front.refusal()
    front.path.rmdir()
    monkeypatch.setattr(files, "MOST_FILE_BYTES", 50)
    assert "limit" in front.refusal(dense()[1])


@pytest.fixture
def external(front):
    """The model's path is in a folder of its own, with weights.data beside it."""
    front.path = front.path.parent / "inner" / "model.onnx"
    front.path.parent.mkdir()
    options = {"location": "weights.data", "size_threshold": 0}
    onnx.save(dense()[1], front.path, save_as_external_data=True, **options)
    return front.path.parent / "weights.data"


def with_entry(front, key, value):
    proto = onnx.load(front.path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        if entry.key == key:
            entry.value = value
    return proto


def test_external_weights_are_found_from_any_folder(front, external, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = frontend.load(front.path.relative_to(tmp_path), {})
    assert onnx.load_from_string(loaded.onnx) == dense()[1]


def test_a_plain_file_is_passed_on_untouched(front):
    assert frontend.load(front.write(dense()[1]), {}).onnx == front.path.read_bytes()


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_never_come_from_outside(front, external, tmp_path, way):
    outside = tmp_path / "outside.data"
    outside.write_bytes(external.read_bytes())
    external.with_name("link.data").symlink_to(outside)
    location = {"relative": "../outside.data", "absolute": str(outside), "link": "link.data"}[way]
    assert "outside the model's folder" in front.refusal(with_entry(front, "location", location))


@pytest.mark.parametrize(
    ("contents", "words"), [(None, "missing"), (bytes(20), "truncated"), (LFS_POINTER, "Git LFS")]
)
def test_a_bad_weight_file_is_named(front, external, contents, words):
    external.unlink()
    if contents:
        external.write_bytes(contents)
    assert "'weights.data'" in front.refusal() and words in front.refusal()


@pytest.mark.parametrize("entry", [("offset", "-4"), ("offset", "x"), ("length", "9" * 30)])
def test_a_bad_place_in_the_weight_file(front, external, entry):
    assert "needs 48 bytes" in front.refusal(with_entry(front, *entry))
