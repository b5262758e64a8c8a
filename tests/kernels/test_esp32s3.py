"""The ESP32-S3's vector kernels give the reference's bits: as C on the host, and emulated."""

import pytest

from kernels.conv_cases import Cases
from kernels.forcing import forced
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator


def compiled(cases, graph, path, choose=None, **options):
    with forced("esp32s3", choose=choose):
        return compile_graph(graph, path, cases.samples(), target="esp32s3", **options)


def check(folder):
    assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))
    assert_same_on_emulator(folder)


def kernels(folder):
    return [layer["kernel"] for layer in folder.manifest["layers"]]


@pytest.mark.parametrize("seed", range(4))
def test_random_layers(seed, tmp_path):
    cases = Cases(seed)
    folder = compiled(cases, cases.side_by_side(), tmp_path)
    check(folder)
