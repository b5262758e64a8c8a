"""The generated firmware on the host, behind a pseudo-terminal and a cable that can misbehave."""

import os
import pty
import select
import subprocess
import threading
import tty

import onnx2mcu
from support.c import SANITIZE, STRICT

BOOT_NOISE = (
    b"\xff\x00\xe3rst:0x1 (POWERON_RESET),boot:0x13\r\n\x1b[0;32mI (29) boot: !o2m 1 *0\r\n"
)


def build_firmware(folder, app):
    onnx2mcu.project(folder, app)
    (component,) = (app / "components").iterdir()
    hook = f"-D{component.name.removeprefix('onnx2mcu_').upper()}_LAYER_HOOK"
    sources = [*app.glob("main/*.c"), *component.glob("*.c")]
    line = ["gcc", *STRICT, *SANITIZE, hook, f"-I{component}", *sources, "-lm"]
    subprocess.run([*line, "-o", app / "firmware"], check=True)
    return app / "firmware"


class FakeBoard:
    """`on_request(board, line)` and `on_reply(board, line)` give the bytes that get through."""

    def __init__(self, firmware, on_request=None, on_reply=None):
        self.firmware, self.child = firmware, None
        self.on_request = on_request or (lambda board, line: line)
        self.on_reply = on_reply or (lambda board, line: line)
        self.requests, self.plugged_in = 0, True
        self.cable, self.socket = pty.openpty()
        tty.setraw(self.socket)
        self.port = os.ttyname(self.socket)
        self.thread = threading.Thread(target=self._relay)

    def __enter__(self):
        self.reset()
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.plugged_in = False
        self.thread.join()
        self._power_off()
        os.close(self.socket)

    def _power_off(self):
        if self.child:
            self.child.kill()
            self.child.communicate()

    def reset(self):
        self._power_off()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.child = subprocess.Popen([self.firmware], bufsize=0, **pipes)
        os.write(self.cable, BOOT_NOISE)

    def _relay(self):
        unread = b""
        while self.plugged_in:
            ready = select.select([self.cable, self.child.stdout], [], [], 0.02)[0]
            if self.child.stdout in ready:
                line = self.child.stdout.readline().replace(b"\n", b"\r\n")
                os.write(self.cable, self.on_reply(self, line))
            if self.cable in ready:
                *lines, unread = (unread + os.read(self.cable, 4096)).split(b"\n")
                for line in lines:
                    self.requests += 1
                    passed = self.on_request(self, line + b"\n")
                    self.child.stdin.write(passed)
        os.close(self.cable)
