"""Takes an IR graph through the backend, the planner and gcc."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from onnx2mcu.codegen import generate
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.folder.writing import write_folder
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.reference import invoke_model, stored_inputs
from onnx2mcu.options import Options

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-overlength-strings"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# The arena is on the heap at exactly its size, so ASan guards both ends, and it starts poisoned.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"
int main(void) {
    unsigned char *arena = malloc(NET_ARENA_BYTES);
    int status = 0;
    memset(arena, 0xA5, NET_ARENA_BYTES);
#ifdef SELF_TEST
    if (!net_self_test_in(arena, NET_ARENA_BYTES, NULL)) return 98;
#endif
    if (net_reset_in(arena, NET_ARENA_BYTES)) return 100;
    for (int sample = 0; sample < %(count)d && !status; sample++) {
        %(read)s
        status = net_invoke_in(arena, NET_ARENA_BYTES);
        %(write)s
    }
    free(arena);
    return status ? 100 + status : 0;
}
"""


def as_model(graph):
    if isinstance(graph, Model):
        return graph
    inputs = [Port(f"x{i}", x.shape, x.dtype) for i, x in enumerate(graph.inputs)]
    outputs = [Port(f"y{i}", y.shape, y.dtype) for i, y in enumerate(graph.outputs)]
    return Model(graph, tuple(inputs), tuple(outputs))


def compile_graph(graph, path, samples=(), **options):
    """An output folder named `net` for a Graph or Model, with no passes run."""
    output = generate(as_model(graph), "net", Options(**options), b"", {})
    write_folder(Path(path), "net", output.files)
    folder = open_folder(Path(path))
    if samples:
        vars(folder)["samples"] = list(samples)  # In place of the seeded ones.
    return folder


def build_and_run(folder, main, data=b"", flags=()):
    """Builds `main` with the folder's C files, and gives the finished process."""
    with tempfile.TemporaryDirectory() as work:
        source, program = Path(work, "main.c"), Path(work, "run")
        source.write_text(main)
        sources = [source, *Path(folder).glob("*.c")]
        command = ["gcc", *STRICT, "-O1", *SANITIZE, *flags, f"-I{folder}", *sources]
        built = subprocess.run([*command, "-lm", "-o", program], capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        return subprocess.run([program], input=data, capture_output=True)


def run_folder(folder, samples, flags=()):
    """For each sample in the ports' types, the outputs as the arena holds them."""
    inputs, outputs = folder.manifest["inputs"], folder.manifest["outputs"]
    read = "if (fread(arena + %(offset)d, 1, %(bytes)d, stdin) != %(bytes)d) return 99;"
    write = "fwrite(arena + %(offset)d, 1, %(bytes)d, stdout);"
    main = MAIN % {
        "count": len(samples),
        "read": "\n        ".join(read % entry for entry in inputs),
        "write": "\n        ".join(write % entry for entry in outputs),
    }
    data = b"".join(x.tobytes() for sample in samples for x in stored_inputs(folder.model, sample))
    done = build_and_run(folder.path, main, data, flags)
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr.decode()}"
    record = np.dtype([(f"y{i}", y["dtype"], tuple(y["shape"])) for i, y in enumerate(outputs)])
    rows = np.frombuffer(done.stdout, record, len(samples))
    return [[np.asarray(row[field]) for field in record.names] for row in rows]


def run_in_c(graph, samples, flags=(), **options):
    with tempfile.TemporaryDirectory() as path:
        return run_folder(compile_graph(graph, path, **options), samples, flags)


def assert_same(got, wanted, tolerance=1e-4):
    """Integers bit for bit, and floats within a share of their range."""
    for got_row, wanted_row in zip(got, wanted, strict=True):
        for have, want in zip(got_row, wanted_row, strict=True):
            if want.dtype.kind == "f":
                reach = np.abs(want[np.isfinite(want)]).max(initial=0.01)
                np.testing.assert_allclose(have, want, rtol=0, atol=tolerance * reach)
            else:
                np.testing.assert_array_equal(have, want, strict=True)


def reference(graph, samples):
    model = as_model(graph)
    return list(invoke_model(model, [stored_inputs(model, sample) for sample in samples]))


def assert_c_matches(graph, samples, flags=(), **options):
    assert_same(run_in_c(graph, samples, flags, **options), reference(graph, samples))
