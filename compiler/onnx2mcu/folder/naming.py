"""The model's name, which prefixes its files and C symbols."""

import re
from pathlib import Path

from onnx2mcu.errors import require

# The output folder is on the include path, so NAME.h would hide a header of the same name.
_HEADERS = """
    aio alloca ar argz arduino assert byteswap complex cpio ctype dirent dlfcn elf endian envz err
    errno error esp fcntl features fenv float fmtmsg fnmatch freertos fts ftw getopt glob grp iconv
    ieeefp inttypes iso646 langinfo libgen limits link locale malloc math memory monetary mqueue
    ndbm netdb newlib nvs paths picolibc poll printf pthread pty pwd reent regex resolv sched
    sdkconfig search semaphore setjmp shadow signal spawn stdalign stdarg stdatomic stdbit stdbool
    stdckdint stddef stdint stdio stdlib stdnoreturn string strings syscall syslog tar termios
    tgmath threads time uchar ucontext ulimit unistd utime utmp values wait wchar wctype wordexp
    esp_attr esp_cpu esp_err esp_log esp_system esp_timer
"""
_TAKEN = frozenset(
    [*_HEADERS.split(), "main", "layer", "library", "board", "firmware", "firmware_model"]
)
_OURS = re.compile(r"(onnx2mcu|o2m)(_|$)", re.IGNORECASE)
_LONGEST = 64


def default_name(model_file: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", model_file.stem).strip("_")[: _LONGEST - 6] or "model"
    if name[0].isdigit() or _OURS.match(name):
        return f"model_{name}"
    return f"{name}_model" if name.lower() in _TAKEN else name


def checked_name(name: str) -> str:
    require(
        re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and len(name) <= _LONGEST,
        f"--name {name!r} must be a C identifier: a letter, then up to {_LONGEST - 1} letters, "
        "digits or underscores.",
    )
    require(
        name.lower() not in _TAKEN and not _OURS.match(name),
        f"--name {name} would shadow a system header or a name of the runtime. Try my_{name}.",
    )
    return name
