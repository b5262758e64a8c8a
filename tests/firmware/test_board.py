import json
import re
import subprocess
from unittest.mock import patch

import pytest
import serial

import onnx2mcu
from onnx2mcu import SerialPort, ToolError
from support.board import FakeBoard, build_firmware
from support.models import command, compiled, small_cnn, small_recurrence


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    home = tmp_path_factory.mktemp("cnn")
    folder = compiled(small_cnn(home), quantize="int8", target="esp32")
    return folder, build_firmware(folder, home / "app")


@pytest.fixture(scope="module")
def recurrence(tmp_path_factory):
    home = tmp_path_factory.mktemp("recurrence")
    folder = compiled(small_recurrence(home), quantize="int16", states=["next:0:held:0"])
    return folder, build_firmware(folder, home / "app")


def boot_log(firmware):
    return subprocess.check_output([firmware], stdin=subprocess.DEVNULL, text=True)


def test_the_boot_log_has_the_verdict_and_the_layers(cnn):
    log = boot_log(cnn[1])
    assert "PASS: 8 test vectors equal the host's bit for bit" in log
    assert "Conv 1x12x12x3 -> 1x12x12x8 int8  stem" in log


def test_float_and_streamed_models_pass_their_self_test(tmp_path):
    folder = compiled(small_cnn(tmp_path, name='%s "\\??/'), name="model", optimize="ram")
    log = boot_log(build_firmware(folder, tmp_path / "app"))
    assert "PASS" in log and "with next" in log and '%s "\\??/' in log


def test_the_port_opens_with_the_reset_and_boot_lines_released(cnn):
    lines, really_open = [], serial.Serial.open

    def noting(port):
        lines.append((port.dtr, port.rts))
        really_open(port)

    with FakeBoard(cnn[1]) as board, patch.object(serial.Serial, "open", noting):
        assert onnx2mcu.profile_board(cnn[0], board.port).difference is None
    assert lines == [(False, False)]


def test_the_profile_compares_with_and_without_preloading(tmp_path):
    folder, switches = compiled(small_cnn(tmp_path), target="esp32p4", preload=True), []

    def noting(board, line):
        switches.extend(re.findall(rb" P (.)", line))
        return line

    with FakeBoard(build_firmware(folder, tmp_path / "app"), noting) as board:
        assert onnx2mcu.profile_board(folder, board.port).cycles_without_preload > 0
    assert (switches[0], switches[-1]) == (b"0", b"1")


def test_verify_and_profile_from_the_command_line(cnn):
    folder, firmware = cnn
    with FakeBoard(firmware) as board:
        checked = command("verify", folder, "--port", board.port)
        timed = command("profile", folder, "--port", board.port, "--json")
    assert checked.returncode == 0 and "bit for bit" in checked.stdout
    layers = json.loads((folder / "net.json").read_text())["layers"]
    assert [x["name"] for x in json.loads(timed.stdout)["layers"]] == [x["name"] for x in layers]


def test_wrong_weights_fail_at_boot_and_their_layer_is_named(tmp_path):
    folder = compiled(small_cnn(tmp_path))
    source = (folder / "net_weights.c").read_text()
    (index,) = [
        x["index"]
        for x in json.loads((folder / "net.json").read_text())["layers"]
        if x["name"] == "depthwise"
    ]
    start = source.index("{", source.index(f"net_layer_{index}_"))
    (folder / "net_weights.c").write_text(f"{source[:start]}{{ 50 + {source[start + 1 :]}")
    firmware = build_firmware(folder, tmp_path / "app")
    log = boot_log(firmware)
    assert (
        re.search("FAIL: the first wrong layer is .* depthwise", log) and "O2M_NO_ASSEMBLY" in log
    )
    with FakeBoard(firmware) as board:
        result = onnx2mcu.verify(folder, port=board.port)
    assert not result.passed and result.difference.layer_name == "depthwise"


def test_firmware_of_another_model_is_noticed(cnn, recurrence):
    with FakeBoard(cnn[1]) as board:
        result = onnx2mcu.verify(recurrence[0], port=board.port)
        timed = onnx2mcu.profile_board(recurrence[0], board.port)
    assert not result.passed and "another model" in result.difference.message
    assert "another build" in timed.difference.message


def test_logs_damaged_lines_and_lost_replies_do_not_disturb_a_state(recurrence):
    lost = set()

    def on_request(board, line):
        return line.replace(b" ", b"1", 3) if board.requests == 9 else line

    def on_reply(board, line):
        if b" done " in line and len(lost) < 2 and line not in lost:
            lost.add(line)
            return line[:15] + b"W (120) wifi: a log line in mid-reply\n" + line[15:]
        return b"I (99) app: no line end " + line

    with FakeBoard(recurrence[1], on_request, on_reply) as board:
        result = onnx2mcu.verify(recurrence[0], port=board.port)
    assert result.passed and result.bit_exact and len(lost) == 2


def test_a_reset_in_mid_sequence_is_survived(recurrence):
    def on_request(board, line):
        if board.requests in (14, 27):
            board.reset()
        return line

    with FakeBoard(recurrence[1], on_request) as board:
        result = onnx2mcu.verify(recurrence[0], port=board.port)
    assert result.passed and result.bit_exact and board.requests > 27


def reset_on_invoke(board, line):
    if b" I " in line:
        board.reset()
    return line


def unplug(board, line):
    board.plugged_in = board.requests < 5
    return line


@pytest.mark.parametrize(
    ("on_request", "timeout", "words"),
    [
        (lambda board, line: b"", 1, "no answer in 1 s"),
        (reset_on_invoke, None, "keeps resetting"),
        (unplug, None, "went away"),
    ],
)
def test_a_board_that_fails_is_a_tool_error(cnn, on_request, timeout, words):
    with FakeBoard(cnn[1], on_request) as board, pytest.raises(ToolError, match=words):
        onnx2mcu.verify(cnn[0], port=SerialPort(board.port, timeout=timeout))


def test_a_missing_port_is_a_tool_error(cnn, tmp_path):
    with pytest.raises(ToolError, match="cannot be opened"):
        onnx2mcu.verify(cnn[0], port=str(tmp_path / "ttyUSB0"))
