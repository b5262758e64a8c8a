import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path

import pytest

from onnx2mcu import InputError
from onnx2mcu.folder.transaction import locked_for_reading, locked_for_writing, replace_files
from support.models import contents

OLD = {"code.c": b"old code", "weights.c": b"old weights", "stale.h": b"old"}
NEW = {"code.c": b"new code", "weights.c": b"new weights", "deep/added.h": b"new"}


def write(folder, files):
    with locked_for_writing(folder):
        replace_files(folder, files, set(OLD) - set(files))


def seen(folder):
    with locked_for_reading(folder):
        return {
            str(file): data
            for file, data in contents(folder).items()
            if "." not in file.parent.name
        }


def fail_at(patch, step, failure):
    """Just before or just after the step'th change to the disk."""
    steps = count()

    def fragile(original):
        def call(*arguments, **keywords):
            if next(steps) == step:
                failure()
            result = original(*arguments, **keywords)
            if next(steps) == step:
                failure()
            return result

        return call

    for method in ("write_bytes", "write_text", "rename", "unlink"):
        patch.setattr(Path, method, fragile(getattr(Path, method)))


def killed_at(step, folder, monkeypatch):
    """Whether the write got that far."""
    if (child := os.fork()) == 0:
        try:
            fail_at(monkeypatch, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            write(folder, NEW)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.parametrize(
    ("raised", "reported"),
    [(OSError(28, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_at_any_step_leaves_the_old_files(tmp_path, monkeypatch, raised, reported):
    def failure():
        raise raised

    write(tmp_path, OLD)
    for step in range(23):
        with monkeypatch.context() as patch, pytest.raises(reported):
            fail_at(patch, step, failure)
            write(tmp_path, NEW)
        assert seen(tmp_path) == OLD and len(list(tmp_path.iterdir())) == len(OLD)


def test_a_kill_at_any_step_leaves_no_mixture_and_is_taken_back(tmp_path, monkeypatch):
    for step in count():
        write(tmp_path, OLD | {"deep/added.h": b""})
        (tmp_path / "deep/added.h").unlink()
        if not killed_at(step, tmp_path, monkeypatch):
            break
        assert len({file.read_bytes()[:3] for file in tmp_path.glob("*.[ch]")}) <= 1
        assert seen(tmp_path) in (OLD, NEW)
    assert step > 20 and seen(tmp_path) == NEW and len(contents(tmp_path)) == len(NEW)


def test_an_edit_made_after_a_kill_is_kept(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    assert killed_at(18, tmp_path, monkeypatch)
    assert (tmp_path / "code.c").read_bytes() == b"new code"
    (tmp_path / "code.c").write_bytes(b"mine")
    assert seen(tmp_path) == OLD | {"code.c.edited": b"mine"}


def test_a_journal_cannot_reach_outside_the_folder(tmp_path):
    stage = tmp_path / "out/.onnx2mcu-update"
    stage.mkdir(parents=True)
    (stage / "old0").write_text("")
    (stage / "journal.json").write_text('{"../other": null}')
    with pytest.raises(InputError, match="damaged"):
        seen(tmp_path / "out")
    assert not (tmp_path / "other").exists()


def test_readers_share_the_folder_and_a_writer_waits_for_them(tmp_path):
    write(tmp_path / "out", OLD)
    (tmp_path / "alias").symlink_to("out")
    with ThreadPoolExecutor() as pool:
        with locked_for_reading(tmp_path / "out"):
            assert pool.submit(seen, tmp_path / "out").result(60) == OLD
            writer = pool.submit(write, tmp_path / "alias", NEW)
            assert wait([writer], 0.2).not_done
        writer.result(60)
    assert seen(tmp_path / "out") == NEW


def test_writers_take_turns_and_readers_see_whole_folders(tmp_path):
    versions = [{f"{file}.c": bytes([n]) for file in range(20)} for n in range(4)]
    start = threading.Barrier(len(versions))

    def write_and_read(files):
        start.wait()
        write(tmp_path, files)
        return seen(tmp_path)

    with ThreadPoolExecutor(len(versions)) as pool:
        assert all(found in versions for found in pool.map(write_and_read, versions))
