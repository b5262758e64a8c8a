"""A running test program, whose output is read as it comes."""

import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onnx2mcu.errors import ToolError
from onnx2mcu.text import printable
from onnx2mcu.verify.runner import RunFault


class ChildOutput:
    def __init__(self, child: subprocess.Popen[bytes], errors: IO[bytes], patience: float) -> None:
        self._child, self._errors, self._patience = child, errors, patience
        self._waiting_since: float | None = None
        self._timed_out = False

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes, or a RunFault that says why not."""
        content = self._wait_for(size)
        if len(content) < size:
            raise self._fault()
        return content

    def read_rest(self) -> bytes:
        """All that is left, from a program that must end well."""
        content = self._wait_for(-1)
        if self._child.wait():
            raise self._fault()
        return content

    def watch(self, ended: threading.Event) -> None:
        """Ends a program that keeps a reader waiting too long."""
        while not ended.wait(min(1.0, self._patience)):
            since = self._waiting_since
            if since is not None and time.monotonic() - since > self._patience:
                self._timed_out = True
                self._child.kill()

    def _wait_for(self, size: int) -> bytes:
        assert self._child.stdout is not None
        self._waiting_since = time.monotonic()
        content = self._child.stdout.read(size)
        self._waiting_since = None
        return content

    def _fault(self) -> Exception:
        status = self._child.wait()
        if self._timed_out:
            return RunFault(f"gave no answer in {self._patience:.0f} s")
        self._errors.seek(0)
        lines = self._errors.read(1 << 16).decode(errors="replace").splitlines()
        lines = [line for line in lines if line.strip("= ") and " warning: " not in line]
        said = printable(lines[0].strip()[-200:]) if lines else ""
        if said.startswith("qemu-system"):
            return ToolError(f"The emulator failed: {said}")
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return RunFault(f"{'crashed' if status else 'stopped early'} ({said or how})")


@contextmanager
def started(
    command: Sequence[str | Path], folder: Path, request: Iterable[bytes], patience: float
) -> Iterator[ChildOutput]:
    """Runs `command` in `folder` on the bytes of `request`, until the block is left."""
    with tempfile.TemporaryFile() as feed, tempfile.TemporaryFile() as errors:
        feed.writelines(request)
        feed.seek(0)
        try:
            child = subprocess.Popen(
                command, cwd=folder, stdin=feed, stdout=subprocess.PIPE, stderr=errors
            )
        except OSError as error:
            raise ToolError(
                f"{command[0]} cannot be started: {error.strerror}. The compiler must build for "
                "this machine, and TMPDIR must allow programs to run."
            ) from error
        with child:
            output, ended = ChildOutput(child, errors, patience), threading.Event()
            threading.Thread(target=output.watch, args=(ended,), daemon=True).start()
            try:
                yield output
            finally:
                ended.set()
                child.kill()
