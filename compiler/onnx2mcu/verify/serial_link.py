"""Requests to a board. The protocol is described in runtime_c/firmware/firmware_serial.c."""

import re
import secrets
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import serial

from onnx2mcu.errors import ToolError
from onnx2mcu.text import printable

PROTOCOL = 1
MOST_BYTES = 96
DEFAULT_BAUD = 115200

_REPLY = re.compile(rb"!o2m ([0-9a-zA-Z_ ]+)\*([0-9a-f]{8})")
_REPEAT_SECONDS = 0.5
_LONGEST_LINE = 4096


class BoardWasReset(Exception):
    """The firmware has forgotten the session, and with it the arena."""


@dataclass(frozen=True)
class Greeting:
    fingerprint: str
    name: str
    unit: str
    """What its counter counts."""


class Link:
    def __init__(self, port: serial.Serial, patience: float) -> None:
        """`patience` is the longest wait for an answer, in seconds."""
        self._port, self._patience = port, patience
        self._session = self._number = 0
        self._unread = b""
        self.last_log = ""
        """The last line from the board that was no reply."""

    def greet(self) -> Greeting:
        self._session, self._number = 1 + secrets.randbelow(2**31), 0
        _, protocol, *facts = self.ask("H")
        if int(protocol, 16) != PROTOCOL:
            raise ToolError(
                f"The firmware on {self._port.name} is from another release of onnx2mcu. "
                "Run `onnx2mcu project` and flash it again."
            )
        return Greeting(*facts)

    def ask(self, command: str) -> list[str]:
        """The words of the answer."""
        self._number += 1
        address = f"{self._session:x} {self._number:x} "
        text = f"{address}{command} ".encode()
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            try:
                self._port.write(b"?o2m %s*%08x\n" % (text, zlib.crc32(text)))
                answer = self._wait_for(address.encode())
            except serial.SerialTimeoutException:
                continue
            except OSError as error:
                raise ToolError(
                    f"The board on {self._port.name} went away ({printable(str(error))}). "
                    "Check the cable, close other programs that use the port, and run again."
                ) from error
            if answer == ["lost"]:
                raise BoardWasReset
            if answer:
                return answer
        heard = f"It last said: {self.last_log}" if self.last_log else "It printed nothing."
        raise ToolError(
            f"The board on {self._port.name} gave no answer in {self._patience:.0f} s. Flash the "
            f"application from `onnx2mcu project`, close any monitor, and check --baud. {heard}"
        )

    def _wait_for(self, address: bytes) -> list[str] | None:
        deadline = time.monotonic() + _REPEAT_SECONDS
        while time.monotonic() < deadline:
            while b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                found = _REPLY.search(line)
                if found is None and line.strip():
                    self.last_log = printable(line.strip().decode(errors="replace"))
                intact = found and zlib.crc32(found[1]) == int(found[2], 16)
                if found and intact and found[1].startswith(address):
                    return found[1].removeprefix(address).decode().split()
            self._unread = self._unread[-_LONGEST_LINE:] + self._port.read(
                self._port.in_waiting or 1
            )
        return None


@contextmanager
def open_link(name: str, baud: int, patience: float) -> Iterator[Link]:
    try:
        port = serial.Serial(None, baud, timeout=0.05, write_timeout=_REPEAT_SECONDS)
        # Some boards wire these straight to their reset and boot pins.
        port.dtr = port.rts = False
        port.port = name
        port.open()
    except (OSError, ValueError) as error:
        raise ToolError(
            f"--port {name} cannot be opened: {printable(str(error))}. Plug the board in, close "
            "any monitor, and check that you may use the port (on Linux, the group dialout)."
        ) from error
    with port:
        yield Link(port, patience)
