"""Builds an output folder on the host as if under ESP-IDF, against double.c."""

import re
import subprocess
from pathlib import Path

from support.c import STRICT

DOUBLE = Path(__file__).parent


def build_for_idf(folder, main, *flags):
    """The finished compiler, and the program's path. `flags` stand in for sdkconfig.h."""
    work = folder.parent / "idf"
    for source in folder.glob("*.[ch]"):
        for header in re.findall(r'#include "(.+)"', source.read_text()):
            if not (folder / header).exists():
                (work / header).parent.mkdir(parents=True, exist_ok=True)
                (work / header).write_text('#include "double.h"\n')
    (work / "main.c").write_text(f'#include "double.h"\n#include "net.h"\n{main}\n')
    sources = [work / "main.c", DOUBLE / "double.c", *folder.glob("*.c")]
    options = [*STRICT, "-O1", "-DESP_PLATFORM", "-pthread", "-no-pie", *flags]
    includes = [f"-I{path}" for path in (folder, work, DOUBLE)]
    command = ["gcc", *options, *includes, *sources, "-lm", "-o", work / "run"]
    return subprocess.run(command, capture_output=True, text=True), work / "run"


def run_under_idf(folder, main, *flags):
    built, program = build_for_idf(folder, main, *flags)
    assert built.returncode == 0, built.stderr
    done = subprocess.run([program], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr}"
    return done
