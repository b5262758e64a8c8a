import pytest

import onnx2mcu
from onnx2mcu import InputError
from onnx2mcu.folder.writing import LEDGER, write_folder
from support.models import compiled, contents, small_cnn


def compile_with(folder, model="a", build="a", **more):
    """The notices of a compile whose files are a word each."""
    texts = {"net.c": model, "net.json": model, "net.verify.npz": model, "CMakeLists.txt": build}
    files = {name: f"{text}\n".encode() for name, text in (texts | more).items()}
    return " ".join(write_folder(folder, "net", files))


def mine(folder):
    return sorted(str(file) for file, content in contents(folder).items() if b"mine" in content)


@pytest.mark.parametrize(
    ("file", "change", "kept_as"),
    [
        ("net.c", {}, "net.c"),
        ("net.c", {"build": "b"}, "net.c"),
        ("net.c", {"model": "b"}, "net.c.edited"),
        ("CMakeLists.txt", {"model": "b"}, "CMakeLists.txt"),
        ("CMakeLists.txt", {"build": "b"}, "CMakeLists.txt"),
        ("net.json", {}, "net.json.edited"),
        ("needless.h", {}, "needless.h.edited"),
    ],
)
def test_an_edit_is_kept_and_named(tmp_path, file, change, kept_as):
    compile_with(tmp_path, **({file: "a"} if file == "needless.h" else {}))
    (tmp_path / file).write_text("mine")
    assert kept_as in compile_with(tmp_path, **change)
    compile_with(tmp_path, **change)
    assert mine(tmp_path) == [kept_as]


def test_no_backup_and_no_merge_in_progress_is_overwritten(tmp_path):
    compile_with(tmp_path)
    for version in "bc":
        for file in ("net.c", "CMakeLists.txt", "CMakeLists.txt.new"):
            (tmp_path / file).write_text("mine")
        compile_with(tmp_path, version, version)
    assert (tmp_path / "CMakeLists.txt.new").read_text() == "c\n"
    assert len(mine(tmp_path)) == 5


def test_other_line_ends_are_no_edit(tmp_path):
    compile_with(tmp_path)
    (tmp_path / "net.c").write_bytes(b"a\r\n")
    assert compile_with(tmp_path, "b") == "" and not list(tmp_path.glob("*.edited"))


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("<<")])
def test_without_a_ledger_whatever_differs_is_saved(tmp_path, damage):
    compile_with(tmp_path)
    damage(tmp_path / LEDGER)
    assert "net.c.edited" in compile_with(tmp_path, "b")
    assert sorted(file.stem for file in tmp_path.glob("*.edited")) == ["net.c", "net.json"]


def test_compile_says_what_it_saved_and_the_folder_does_not_remember(tmp_path):
    out = compiled(small_cnn(tmp_path))
    (out / "net.c").write_text("mine")
    manifest = onnx2mcu.compile(small_cnn(tmp_path, seed=1), out)
    assert any("net.c.edited" in notice for notice in manifest["notices"])
    assert mine(out) == ["net.c.edited"] and "edited" not in (out / "net.json").read_text()


def test_a_folder_handed_on_without_its_archive_still_holds_one_model(tmp_path):
    out = compiled(model := small_cnn(tmp_path))
    (out / "net.verify.npz").unlink()
    with pytest.raises(InputError, match="already holds the model 'net'"):
        compiled(model, name="other")
