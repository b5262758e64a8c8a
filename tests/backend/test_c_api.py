"""The generated C API, as firmware calls it."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.model import Model, Port, State
from onnx2mcu.ir.ops import Gather
from onnx2mcu.ir.types import FLOAT, INT8, INT64, Quant
from support.c import STRICT, build_and_run, compile_graph
from support.models import ROOT, compiled, small_cnn


def output_of(folder, body, flags=(), data=b"", before=""):
    main = f'#include <stdio.h>\n#include "net.h"\n{before}\nint main(void) {{\n{body}\n}}\n'
    done = build_and_run(folder, main, data, flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return compiled(small_cnn(tmp_path_factory.mktemp("cnn")), quantize="int8")


def test_bad_arguments_give_statuses(cnn):
    body = """
        static uint64_t arena[NET_ARENA_BYTES / 8 + 1];
        float values[NET_INPUT_0_COUNT] = {0};
        printf("%d %d ", net_run(NULL, values), net_run(values, NULL));
        printf("%d ", net_invoke_in(NULL, NET_ARENA_BYTES));
        printf("%d ", net_invoke_in(arena, NET_ARENA_BYTES - 1));
        printf("%d ", net_reset_in((char *)arena + 1, NET_ARENA_BYTES));
        printf("%d", net_invoke_in(arena, NET_ARENA_BYTES));
    """
    assert output_of(cnn, body) == b"1 1 1 2 3 0"


def test_the_hook_follows_each_layer(cnn):
    hook = 'void net_after_layer(int index) { printf("%d ", index); }'
    said = output_of(cnn, "return net_invoke();", ["-DNET_LAYER_HOOK"], before=hook)
    layers = json.loads((cnn / "net.json").read_text())["layers"]
    assert list(map(int, said.split())) == list(range(len(layers)))


@pytest.mark.parametrize("flags", [[], ["-DNET_NO_STATIC_ARENA"]])
def test_the_arena_is_all_the_static_ram(cnn, tmp_path, flags):
    target = tmp_path / "net.o"
    subprocess.run(
        ["gcc", "-O2", "-fno-pic", *flags, "-c", cnn / "net.c", "-o", target], check=True
    )
    data, zeroed = map(int, subprocess.check_output(["size", target]).split()[7:9])
    arena = json.loads((cnn / "net.json").read_text())["arena_bytes"]
    assert (data, zeroed) == (0, 0 if flags else arena)
    needed = set(subprocess.check_output(["nm", "-uj", target], text=True).split())
    assert not needed & {"malloc", "printf", "abort", "net_after_layer"}


def test_two_models_share_one_arena_from_cpp(cnn, tmp_path):
    other = compiled(small_cnn(tmp_path, seed=1), name="other")
    for source in [*cnn.glob("*.c"), *other.glob("*.c")]:
        subprocess.run(["gcc", *STRICT, "-c", source], cwd=tmp_path, check=True)
    (tmp_path / "main.cpp").write_text(
        '#include "net.h"\n#include "other.h"\n'
        "alignas(NET_ARENA_ALIGN) static char arena[NET_ARENA_BYTES + OTHER_ARENA_BYTES];\n"
        "int main() {\n"
        "    return net_invoke_in(arena, sizeof arena) || other_invoke_in(arena, sizeof arena);\n"
        "}\n"
    )
    objects = list(tmp_path.glob("*.o"))
    subprocess.run(
        ["g++", f"-I{cnn}", f"-I{other}", "main.cpp", *objects], cwd=tmp_path, check=True
    )
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_an_index_out_of_range_is_a_status(tmp_path):
    builder = Builder()
    picked = builder.add(Gather(0), constant([10, 20, 30], FLOAT), builder.input((1,), INT64))
    body = """
        const int64_t tries[] = {2, -3, 3, -4, INT64_MIN};
        for (int i = 0; i < 5; i++) {
            float value = 0;
            const int status = net_run(&tries[i], &value);
            printf("%d:%g ", status, value);
        }
    """
    folder = compile_graph(builder.graph(picked), tmp_path)
    assert output_of(folder.path, body) == b"0:30 0:10 4:0 4:0 4:0 "


def test_a_state_starts_at_its_zero_point_and_an_output_may_be_the_old_state(tmp_path):
    builder, quant = Builder(), Quant.of(0.5, -20)
    held = builder.input((1,), INT8)
    graph = builder.graph(held, builder.map(lambda x: ex.call("add", x, 3), held))
    ports = [Port(name, (1,), FLOAT, quant) for name in ("held", "old", "next")]
    model = Model(graph, tuple(ports[:1]), tuple(ports[1:]), (State(0, 1),))
    body = """
        for (int i = 0; i < 5; i++) {
            float old;
            if (i == 3) { net_reset(); }
            net_run(&old);
            printf("%g ", old);
        }
    """
    assert output_of(compile_graph(model, tmp_path).path, body) == b"0 1.5 3 0 1.5 "


def test_half_precision_ports_convert_as_numpy_does(tmp_path):
    halves = np.arange(0, 65536, 7, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    builder = Builder()
    x = builder.input(halves.shape, FLOAT)
    graph = builder.graph(builder.map(lambda v: ex.call("mul", v, 1.5), x))
    port = Port("x", halves.shape, halves.dtype)
    body = """
        static uint16_t values[NET_INPUT_0_COUNT];
        if (!fread(values, sizeof values, 1, stdin) || net_run(values, values)) { return 1; }
        fwrite(values, sizeof values, 1, stdout);
    """
    folder = compile_graph(Model(graph, (port,), (port,)), tmp_path)
    with np.errstate(over="ignore"):
        wanted = (halves.astype(FLOAT) * 1.5).astype(np.float16)
    assert output_of(folder.path, body, data=halves.tobytes()) == wanted.tobytes()


@pytest.mark.parametrize(
    ("options", "defines", "words"),
    [
        ({"target": "esp32"}, "CONFIG_IDF_TARGET_ESP32S2", "--target esp32s2"),
        (
            {"target": "esp32s3", "arena": "psram"},
            "CONFIG_IDF_TARGET_ESP32S3",
            "Enable CONFIG_SPIRAM",
        ),
    ],
)
def test_a_build_that_could_not_run_is_an_error(tmp_path, options, defines, words):
    folder = compiled(small_cnn(tmp_path), **options)
    (tmp_path / "sdkconfig.h").write_text(f"#define {defines} 1\n")
    line = ["gcc", "-DESP_PLATFORM", f"-I{tmp_path}", "-fsyntax-only", folder / "net.c"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode and words in done.stderr


@pytest.mark.parametrize("language", [["gcc", "-xc", "-std=c99"], ["g++", "-xc++", "-std=c++11"]])
def test_the_snippets_of_the_manual_compile(cnn, tmp_path, language):
    manual = (ROOT / "docs" / "c-api.md").read_text().replace("kws", "net").replace("KWS", "NET")
    snippets = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)
    assert len(snippets) >= 4
    parts = [
        '#include "net.h"',
        "void fill(net_input_0_t *, int), use(const net_output_0_t *, int), taskYIELD(void);",
        "extern const uint8_t frame[];",
    ]
    for number, snippet in enumerate(snippets):
        parts += re.findall(r"#include.*", snippet)
        code = re.sub(r"#include.*", "", snippet)
        parts.append(code if code.startswith("void") else f"void use_{number}(void) {{{code}}}")
    (tmp_path / "user.c").write_text("\n".join(parts) + "\n")
    flags = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-unused-variable", "-fsyntax-only"]
    subprocess.run([*language, *flags, f"-I{cnn}", tmp_path / "user.c"], check=True)


@pytest.fixture(scope="module")
def two_compiles(tmp_path_factory):
    """They differ in the values of their constants alone."""
    folders = []
    for values in ([10, 20, 30], [10, 20, 31]):
        builder = Builder()
        picked = builder.add(Gather(0), constant(values, FLOAT), builder.input((1,), INT64))
        folders.append(compile_graph(builder.graph(picked), tmp_path_factory.mktemp("net")).path)
    return folders


@pytest.mark.parametrize("stale", ["net.h", "net.c", "net_weights.c"])
def test_a_folder_of_two_compiles_does_not_build(two_compiles, tmp_path, stale):
    old, new = two_compiles
    mixed = shutil.copytree(new, tmp_path / "mixed")
    shutil.copy(old / stale, mixed)
    done = subprocess.run(["gcc", "-fsyntax-only", *mixed.glob("*.c")], capture_output=True)
    assert done.returncode and b"different compiles" in done.stderr


@pytest.mark.parametrize("flags", [["-flto"], ["-fdata-sections", "-Wl,--gc-sections"]])
def test_code_links_only_with_its_own_weights(two_compiles, tmp_path, flags):
    old, new = two_compiles
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return net_invoke(); }\n')
    line = ["gcc", "-O2", *flags, f"-I{old}", "main.c", old / "net.c"]
    own, other = (
        subprocess.run([*line, folder / "net_weights.c", "-lm"], cwd=tmp_path, capture_output=True)
        for folder in (old, new)
    )
    assert own.returncode == 0
    assert b"undefined reference" in other.stderr
