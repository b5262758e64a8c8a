import json
from contextlib import nullcontext

import pytest

import onnx2mcu
from onnx2mcu import InputError
from support.models import compiled, contents, small_cnn
from support.onnx_graphs import OnnxGraph


def append(file, text):
    file.write_text(file.read_text() + text)


def test_running_again_keeps_edits_and_follows_the_model(tmp_path):
    app = tmp_path / "app"
    onnx2mcu.project(compiled(small_cnn(tmp_path), target="esp32s3"), app)
    component = app / "components" / "onnx2mcu_net"
    for file in (app / "main/main.c", app / "sdkconfig.defaults", component / "net.c"):
        append(file, "\n/* mine */\n")
    (app / "main/extra.c").write_text("/* mine */")
    before = contents(app)
    onnx2mcu.project(tmp_path / "out", app)
    assert contents(app) == before

    folder = compiled(small_cnn(tmp_path, seed=1), target="esp32s3", arena="psram")
    notices = " ".join(onnx2mcu.project(folder, app).notices)
    kept = [str(file) for file, content in contents(app).items() if b"/* mine */" in content]
    assert sorted(kept) == [
        "components/onnx2mcu_net/net.c.edited",
        "main/extra.c",
        "main/main.c",
        "sdkconfig.defaults",
    ]
    assert (component / "net.c").read_bytes() == (folder / "net.c").read_bytes()
    assert "CONFIG_SPIRAM=y" in (app / "sdkconfig.defaults.new").read_text()
    assert "net.c.edited" in notices and "sdkconfig.defaults.new" in notices


@pytest.mark.parametrize(
    ("target", "placement", "module", "wanted", "unwanted"),
    [
        ("esp32", {}, {}, "MHZ_240 FLASHMODE_DIO FLASHFREQ_80M", "SPIRAM"),
        ("esp32c3", {}, {"flash_mode": "qio"}, "FLASHMODE_QIO", "FLASHMODE_DIO"),
        (
            "esp32s3",
            {"arena": "psram"},
            {},
            "MODE_OCT EXTERNAL_MEMORY DATA_CACHE_64KB",
            "MODE_QUAD",
        ),
        ("esp32s3", {"weights": "psram"}, {"psram": "quad"}, "SPIRAM MODE_QUAD", "MODE_OCT"),
        ("esp32p4", {"weights": "psram"}, {}, "EXPERIMENTAL_FEATURES SPEED_200M", "SPEED_80M"),
    ],
)
def test_the_settings_suit_the_module(tmp_path, target, placement, module, wanted, unwanted):
    folder = compiled(small_cnn(tmp_path), target=target, **placement)
    notices = onnx2mcu.project(folder, tmp_path / "app", **module).notices
    defaults = (tmp_path / "app/sdkconfig.defaults").read_text()
    assert all(f"{key}=y" in defaults for key in wanted.split()) and f"{unwanted}=y" not in defaults
    assert ("--psram quad" in str(notices)) == ("MODE_OCT" in wanted)


def test_caches_stay_small_where_the_model_needs_the_ram(tmp_path):
    file = compiled(small_cnn(tmp_path), target="esp32s3") / "net.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"arena_bytes": 250_000}))
    onnx2mcu.project(file.parent, tmp_path / "app")
    assert "CACHE" not in (tmp_path / "app/sdkconfig.defaults").read_text()


def test_a_large_model_gets_a_partition_table(tmp_path):
    g = OnnxGraph()
    model = g.save(tmp_path / "net.onnx", g.MatMul(g.input(1, 600), g.weights(600, 500)))
    manifest = onnx2mcu.compile(model, tmp_path / "out", onnx2mcu.Options(target="esp32c3"))
    assert "app partition" in manifest["notices"][0]
    onnx2mcu.project(tmp_path / "out", tmp_path / "app")
    assert "0x10000, 0x1f0000" in (tmp_path / "app/partitions.csv").read_text()
    assert "FLASHSIZE_2MB=y" in (tmp_path / "app/sdkconfig.defaults").read_text()


def test_what_cannot_be_an_application_is_refused(tmp_path):
    model, app = small_cnn(tmp_path), tmp_path / "app"
    with pytest.raises(InputError, match="cortex-m4"):
        onnx2mcu.project(compiled(model, target="cortex-m4"), app)
    with pytest.raises(InputError, match="Keep the two apart"):
        onnx2mcu.project(compiled(model), tmp_path / "out")
    with pytest.raises(InputError, match="did not write"):
        onnx2mcu.project(tmp_path / "out", compiled(model, tmp_path / "other"))
    with pytest.raises(InputError, match="--psram is for the esp32s3"):
        onnx2mcu.project(tmp_path / "out", app, psram="octal")
    onnx2mcu.project(tmp_path / "out", app)
    with pytest.raises(InputError, match="application of the model 'net'"):
        onnx2mcu.project(compiled(model, tmp_path / "b", name="b"), app)


@pytest.mark.parametrize(
    ("target", "sizes", "placement", "words"),
    [
        ("esp32c3", {"arena_bytes": 321_000}, {}, "321,000 bytes of internal RAM"),
        ("esp32", {"weight_bytes": 200_000}, {"weights": "internal"}, "Try --weights flash"),
        ("esp32", {"weight_bytes": 4_200_000}, {}, "mapped flash"),
        ("esp32", {"weight_bytes": 4_200_000}, {"weights": "psram"}, "mapped flash"),
        ("esp32s2", {"weight_bytes": 4_130_000}, {}, "mapped flash"),
        ("esp32c3", {"weight_bytes": 8_400_000}, {}, "mapped flash"),
        ("esp32", {"code": 140_000}, {"code": "internal"}, "instruction RAM"),
        ("esp32", {"code": 70_000, "arena_bytes": 130_000}, {"code": "internal"}, None),
        ("esp32s3", {"weight_bytes": 8_400_000, "arena_bytes": 900_000}, {"arena": "psram"}, None),
    ],
)
def test_what_cannot_link_is_refused(tmp_path, target, sizes, placement, words):
    file, app = (
        compiled(small_cnn(tmp_path), target=target, **placement) / "net.json",
        tmp_path / "a",
    )
    manifest = json.loads(file.read_text()) | sizes
    manifest["flash_bytes"] = manifest["weight_bytes"] + sizes.get("code", 5000)
    file.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=words) if words else nullcontext():
        onnx2mcu.project(file.parent, app)
    assert app.exists() == (words is None)


@pytest.mark.parametrize(
    ("target", "quantize", "said"),
    [
        ("esp32c3", None, True),
        ("esp32s2", None, True),
        ("esp32c6", "int8", False),
        ("esp32s3", None, False),
        ("portable", None, False),
    ],
)
def test_float_on_a_chip_with_no_fpu_is_pointed_out(tmp_path, target, quantize, said):
    out = compiled(small_cnn(tmp_path), quantize=quantize, target=target)
    assert ("no FPU" in (out / "net.json").read_text()) == said
    assert ("no FPU" in str(onnx2mcu.project(out, tmp_path / "app").notices)) == said
