"""The estimate of time, against what the emulator measures."""

import numpy as np
import pytest

from onnx2mcu.cli import results
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import INT8, INT32, INT64, UINT8
from onnx2mcu.report.estimate import advice
from onnx2mcu.targets import TARGETS
from onnx2mcu.verify import profile
from support.c import compile_graph
from support.emulators import need_emulator


def layers(shape, *outputs):
    """Pointwise, so the last two numbers of channels make the most weights."""
    builder, random = Builder(), np.random.default_rng(0)
    x = builder.input(shape, INT8)
    for count in outputs:
        weights = random.integers(-127, 128, (count, 1, 1, x.shape[-1]), INT8)
        rescale = Rescale.by(np.full(count, 0.001))
        x = builder.add(ops.Conv(weights, np.zeros(count, INT64), rescale=rescale, dtype=INT8), x)
    return builder.graph(x)


@pytest.mark.parametrize("target", ["esp32c3", "esp32"])
def test_weights_larger_than_the_cache_are_read_once_as_foretold(target, tmp_path, capsys):
    need_emulator(TARGETS[target].isa)
    folder = compile_graph(layers((1, 4, 4, 16), 192, 256), tmp_path, target=target)
    told, measured = folder.manifest["estimate"], profile(folder)
    assert measured.flash_traffic_bytes == pytest.approx(folder.manifest["weight_bytes"], 0.1)
    assert told["flash_traffic_bytes"] == pytest.approx(measured.flash_traffic_bytes, 0.1)
    assert told["instructions"] == pytest.approx(measured.instructions, 0.15)
    assert told["milliseconds"] == pytest.approx(measured.estimate["milliseconds"], 0.15)
    small, large = (layer.estimate["flash_traffic_bytes"] for layer in measured.layers)
    assert 16 * 192 <= small < 8000 and large >= 192 * 256
    results.show_profile(measured)
    assert f"{measured.flash_traffic_bytes:,} bytes of constants" in capsys.readouterr().out


def test_a_table_that_is_looked_up_twice_is_fetched_once(tmp_path):
    builder, table = Builder(), np.arange(256, dtype=INT32) ** 2
    x, y = (builder.input((1, 4), UINT8) for _ in range(2))
    both = ex.call("add", *(ex.lookup(table, ex.arg(place, UINT8)) for place in range(2)))
    graph = builder.graph(builder.add(ops.Elementwise(both), x, y))
    manifest = compile_graph(graph, tmp_path, target="esp32c3").manifest
    assert manifest["estimate"]["flash_traffic_bytes"] == manifest["weight_bytes"] == table.nbytes


def test_without_a_host_compiler_the_profile_keeps_the_estimated_traffic(tmp_path, monkeypatch):
    need_emulator("rv32imc")
    folder = compile_graph(layers((1, 1, 1, 16), 16), tmp_path, target="esp32c3")
    monkeypatch.setenv("CC", "no-such-compiler")
    measured, told = profile(folder), folder.manifest["estimate"]
    assert measured.flash_traffic_bytes is None
    assert measured.estimate["flash_traffic_bytes"] == told["flash_traffic_bytes"] > 256


def test_a_dense_model_waits_for_flash_until_its_weights_are_in_ram(tmp_path):
    graph, chip = layers((1, 1, 1, 256), 256), TARGETS["esp32c3"]
    slow, fast = (
        compile_graph(graph, tmp_path / place, target=chip.name, weights=place).manifest
        for place in ("flash", "internal")
    )
    # 65,536 bytes at 16.8 MB/s.
    assert slow["estimate"]["waiting_ms"] == pytest.approx(3.9, 0.1)
    assert "--weights internal" in advice(slow, chip) and "qio" in advice(slow, chip)
    assert fast["estimate"]["flash_traffic_bytes"] == 0 and advice(fast, chip) is None
    assert fast["estimate"]["milliseconds"] < slow["estimate"]["milliseconds"] / 2


def test_a_target_with_no_chip_counts_no_waiting(tmp_path):
    told = compile_graph(layers((1, 1, 1, 64), 64), tmp_path, target="cortex-m4").manifest[
        "estimate"
    ]
    assert told["flash_mode"] is None and told["waiting_ms"] == 0
    assert told["milliseconds"] * told["clock_mhz"] * 1000 > told["instructions"] > 0
