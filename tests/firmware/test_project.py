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
    with pytest.raises(InputError, match="did not write"):
        onnx2mcu.project(compiled(model), tmp_path / "out")
    onnx2mcu.project(tmp_path / "out", app)
    with pytest.raises(InputError, match="application of the model 'net'"):
        onnx2mcu.project(compiled(model, tmp_path / "b", name="b"), app)
