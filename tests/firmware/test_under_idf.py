"""Generated code against a double of ESP-IDF: the worker task, PSRAM, placement and preloading."""

import re
import subprocess

import pytest

from onnx2mcu import InputError, Options
from onnx2mcu.resources import RUNTIME_C
from support.c import compile_graph
from support.idf import DOUBLE, build_for_idf, run_under_idf
from support.planning import residual_network

REQUIRE = '#define REQUIRE(x) if (!(x)) return fprintf(stderr, "%s\\n", #x), 1\n'
PASSES = "int main(void) { return !net_self_test(); }"

TASKS = """
static StaticTask_t ran_as[2];
static void note(void *context, int part) { (void)context; ran_as[part] = (StaticTask_t){
    .core = this_task ? this_task->core : -1, .priority = this_task ? this_task->priority : 0}; }
static void *infer(void *task) {
    static uint8_t arenas[3][NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGN)));
    this_task = task;
    for (int i = 0; i < 4; i++)
        if (!net_self_test_in(arenas[this_task->priority], NET_ARENA_BYTES, NULL)) return task;
    return NULL;
}
int main(void) {
    net_parallel(note, NULL);
    REQUIRE(tasks_created == 0 && ran_as[1].core == -1);
    this_task = &(StaticTask_t){.core = 1, .priority = 5};
    net_parallel(note, NULL);
    REQUIRE(ran_as[0].core == 1 && ran_as[1].core == 1 - WORKERS && ran_as[1].priority == 5);
    this_task->priority = 9;
    net_parallel(note, NULL);
    REQUIRE(ran_as[1].core == 1 - WORKERS && ran_as[1].priority == 9);
    StaticTask_t tasks[] = {{.core = 1}, {.core = 1, .priority = 1}, {.core = 0, .priority = 2}};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, infer, tasks + i);
    for (int i = 0; i < 3; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        REQUIRE(!failed);
    }
    REQUIRE(tasks_created == WORKERS);
}"""


def folder_for(tmp_path, target="esp32s3", **options):
    return compile_graph(residual_network(), tmp_path / "out", target=target, **options).path


@pytest.mark.parametrize(
    "flags", [["-DWORKERS=1", "-fsanitize=thread"], ["-DWORKERS=0", "-DCONFIG_FREERTOS_UNICORE=1"]]
)
def test_one_worker_on_the_other_core_serves_tasks_that_run_at_once(tmp_path, flags):
    folder = folder_for(tmp_path, cores=2)
    assert "on two cores" in (folder / "net.c").read_text()
    run_under_idf(folder, REQUIRE + TASKS, *flags)


def test_without_static_psram_the_arena_and_the_weights_come_from_its_heap(tmp_path):
    main = """int main(void) {
        static float input[NET_INPUT_0_COUNT], output[NET_OUTPUT_0_COUNT];
        static uint8_t own[NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGN)));
        psram_used = sizeof psram;
        REQUIRE(net_input_0() == NULL && net_run(input, output) == ONNX2MCU_NULL_ARGUMENT);
        REQUIRE(net_invoke() == ONNX2MCU_NULL_ARGUMENT && !net_self_test());
        REQUIRE(HAS_ROOM || net_self_test_in(own, sizeof own, NULL));
        psram_used = 1;
        REQUIRE(net_self_test() && esp_ptr_external_ram(net_input_0()));
        const size_t used = psram_used;
        REQUIRE(HAS_ROOM == (used > NET_ARENA_BYTES + 3 * 8 * 8 * 9 * 4));
        REQUIRE(net_self_test() && psram_used == used);
    }"""
    folder = folder_for(tmp_path, arena="psram", weights="psram")
    for room in "01":
        done = run_under_idf(folder, REQUIRE + main, "-DCONFIG_SPIRAM=1", f"-DHAS_ROOM={room}")
        assert "bytes of PSRAM" in done.stderr
    assert "Enable CONFIG_SPIRAM" in build_for_idf(folder, PASSES)[0].stderr


def test_placement_needs_no_linker_fragment(tmp_path):
    folder = folder_for(tmp_path, arena="psram", weights="internal", code="internal")
    static = ["-DCONFIG_SPIRAM=1", "-DCONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY=1"]
    run_under_idf(folder, PASSES, *static, "-DARDUINO", "-Os")
    table = subprocess.check_output(["objdump", "-t", tmp_path / "idf/run"], text=True)

    def sections(symbols):
        return set(re.findall(rf"(\S+)\t\w+ +(?:{symbols})", table))

    assert sections(r"layer_\d|net_tile") == {".iram1"}
    assert sections(r"net_layer_\d") == {".dram1"}
    assert sections("arena") == {".ext_ram.bss"}


def test_assembly_never_stores_to_the_psram_of_an_early_esp32(tmp_path):
    main = """int main(void) {
        static uint8_t own[NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGN)));
        REQUIRE(net_invoke_in(psram, sizeof psram) == ONNX2MCU_OK);
        chip_revision = 100;
        REQUIRE(net_invoke_in(own, sizeof own) == ONNX2MCU_OK);
        REQUIRE(net_invoke_in(psram, sizeof psram) != ONNX2MCU_OK);
    }"""
    old = ["-DCONFIG_SPIRAM=1", "-DCONFIG_SPIRAM_CACHE_WORKAROUND=1"]
    done = run_under_idf(folder_for(tmp_path, "esp32"), REQUIRE + main, *old, "-DO2M_MAC16=1")
    assert "--arena psram" in done.stderr
    folder = folder_for(tmp_path, "esp32", arena="psram")
    build_for_idf(folder, PASSES, *old)
    probe = f'#include "net.c"\n#include "{RUNTIME_C}/onnx2mcu_mac16.h"\nuses O2M_MAC16'
    for flags, wanted in ((old, "uses 0"), (old[:1], "uses 1")):
        includes = [f"-I{path}" for path in (folder, tmp_path / "idf", DOUBLE)]
        command = ["gcc", "-E", "-P", "-DESP_PLATFORM", "-D__XTENSA__", *flags, *includes, "-"]
        assert subprocess.check_output(command, input=probe, text=True).strip().endswith(wanted)


@pytest.mark.parametrize(("target", "cache"), [("esp32s3", "DCache"), ("esp32p4", "L2_Cache")])
def test_each_layer_preloads_the_next_ones_weights(tmp_path, target, cache):
    main = """int main(void) {
        REQUIRE(net_self_test());
        puts("busy");
        preload_is_done = false;
        net_invoke();
        preload_is_done = true, net_preloads = false;
        return net_invoke();
    }"""
    folder = folder_for(tmp_path, target, preload=True)
    chip = f"-DCONFIG_IDF_TARGET_{target.upper()}=1"
    *calls, last = run_under_idf(folder, REQUIRE + main, chip).stdout.splitlines()
    table = subprocess.check_output(["nm", "-nS", tmp_path / "idf/run"], text=True)
    arrays = sorted(re.findall(r"0*(\w+) (\w+) R (net_layer_[1-9]\w+)", table), key=lambda x: x[2])
    starts = [f"start {cache} {address} {int(size, 16)} 0" for address, size, _ in arrays]
    assert (calls[::2], calls[1::2], last) == (starts, [f"end {cache} 7"] * 3, "busy")
    assert run_under_idf(folder, PASSES, chip, "-DESP_IDF_VERSION=0x70000").stdout == ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "esp32c3", "weights": "psram"}, "--weights psram needs"),
        ({"target": "esp32", "preload": True}, "esp32s3, esp32p4"),
        ({"target": "esp32s3", "preload": True, "weights": "internal"}, "nothing to fetch"),
    ],
)
def test_what_the_chip_cannot_do_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        Options(**options)
