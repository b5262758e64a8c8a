"""WAV files and CSV logs as samples."""

import tracemalloc

import numpy as np
import pytest
import soundfile

from onnx2mcu import InputError
from onnx2mcu.data import load_samples
from onnx2mcu.data.recordings import RecordingOptions, windows

TONE = (np.rint(np.sin(np.arange(250) / 9) * 100) / 128).astype(np.float32)
TICKS = np.arange(30).reshape(10, 3) * [1, -1, 0.5] % 7


def save(path, values=TONE, rate=8000, **form):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, values, rate, **{"format": "WAV", "subtype": "FLOAT"} | form)
    return path


def log(path, header="x,y,z", row="{x},{y},{z}", ticks=TICKS):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        row.format(t=10 * t, x=x, y=y, z=z, act="sit" if t < 3 else "walk")
        for t, (x, y, z) in enumerate(ticks)
    ]
    path.write_text("\n".join([header, *rows]))
    return path


@pytest.mark.parametrize("hop", [None, 1, 3, 11])
@pytest.mark.parametrize("block", [1, 4, 50])
def test_windows_do_not_depend_on_the_blocks(hop, block):
    blocks = np.split(np.arange(30), range(block, 30, block))
    starts = range(0, 26, hop or 5)
    assert [list(w) for w in windows(blocks, 5, hop)] == [list(range(s, s + 5)) for s in starts]


@pytest.mark.parametrize(
    "form",
    [{"subtype": subtype} for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE")]
    + [{"subtype": "ULAW"}, {"format": "WAVEX"}, {"format": "RF64"}, {"endian": "BIG"}],
)
def test_every_encoding_gives_values_from_minus_one_to_one(tmp_path, port, load, form):
    _, (values,) = load(save(tmp_path / "a.WAV", **form), port(shape=(1, 100)))
    tolerance = 0.02 if form == {"subtype": "ULAW"} else 0
    np.testing.assert_allclose(values.ravel(), TONE[:200], atol=tolerance)


def test_long_files_are_cut_short_ones_padded_and_folders_are_classes(tmp_path, port, load):
    save(tmp_path / "no" / "long.wav")
    save(tmp_path / "yes" / "short.wav", TONE[:30])
    (tmp_path / "index.csv").write_text("file,seconds\nlong,1")
    dataset, (values,) = load(tmp_path, port(shape=(1, 100)), recordings=RecordingOptions(hop=75))
    wanted = [TONE[:100], TONE[75:175], TONE[150:], np.pad(TONE[:30], (0, 70))]
    np.testing.assert_array_equal(values[:, 0], wanted)
    assert (dataset.labels.tolist(), dataset.classes) == ([0, 0, 0, 1], ("no", "yes"))
    assert dataset.sample_rate == 8000 and "1 padded with silence" in dataset.notices[0]


def test_channels_are_kept_or_mixed_as_the_input_says(tmp_path, port, load):
    stereo = np.stack([TONE, TONE / 2], 1)
    file = save(tmp_path / "a.wav", stereo)
    for shape, wanted in ((250,), 0.75 * TONE), ((2, 250), stereo.T), ((250, 2), stereo):
        np.testing.assert_array_equal(load(file, port(shape=shape))[1][0][0], wanted)


def test_an_int16_input_takes_pcm(tmp_path, port, load):
    _, (values,) = load(save(tmp_path / "a.wav"), port(shape=(250,), dtype="int16"))
    np.testing.assert_array_equal(values[0], TONE * 32768)


def test_mixed_rates_are_refused_by_name_unless_the_model_has_one(tmp_path, port, load):
    for name, rate in ("a", 8000), ("b", 22050):
        save(tmp_path / f"{name}.wav", np.sin(np.arange(rate // 10) / rate * 2000) / 2, rate)
    with pytest.raises(InputError, match=r"b\.wav is at 22050 Hz, but .*a\.wav is at 8000"):
        load(tmp_path, port(shape=(800,)))
    with pytest.raises(InputError, match="the calibration sound is at 8000"):
        load(tmp_path / "b.wav", port(shape=(800,)), sample_rate=8000)
    _, (values,) = load(tmp_path, port(shape=(800,)), recordings=RecordingOptions(8000))
    np.testing.assert_allclose(values[0, 100:-100], values[1, 100:-100], atol=1e-3)


def test_what_is_no_waveform_for_the_model_is_refused(tmp_path, port, load):
    with pytest.raises(InputError, match="export the model with its front end"):
        load(save(tmp_path / "a.wav"), port(shape=(1, 49, 10)))
    with pytest.raises(InputError, match=r"empty\.wav holds no sound"):
        load(save(tmp_path / "empty.wav", TONE[:0]), port())
    (tmp_path / "text.wav").write_text("no sound")
    with pytest.raises(InputError, match=r"text\.wav cannot be read as sound"):
        load(tmp_path / "text.wav", port())


def test_a_long_recording_is_never_in_memory(tmp_path, port):
    file = save(tmp_path / "a.wav", np.resize(TONE, 1 << 22), subtype="PCM_16")
    tracemalloc.start()
    count = len(load_samples(file, [port(shape=(1 << 14,))]).samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 256 and peak < 2 << 20


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("x,y,z", "{x},{y},{z}", {}),
        ("", "{t},{x},{y},{z}", {}),
        ("Time (ms);x;y;z", "{t};{x};{y};{z}", {}),
        ("t,x,y,z,notes", "{t},{x},{y},{z},", {}),
        ("when,x,y,z", "12:00:{t},{x},{y},{z}", {}),
        ("n,Z,Y,X", "{t},{z},{y},{x}", {"columns": ("x", "y", "z")}),
        ("", "{z},9,{x},{y}", {"columns": ("3", "4", "1")}),
    ],
)
def test_a_log_follows_the_shape_of_the_input(tmp_path, port, load, header, row, options):
    file, recordings = log(tmp_path / "a.csv", header, row), RecordingOptions(hop=2, **options)
    wanted = np.stack([TICKS[start : start + 5] for start in (0, 2, 4)])
    for shape, order in ((1, 5, 3), (0, 1, 2)), ((1, 3, 5), (0, 2, 1)):
        _, (values,) = load(file, port(shape=shape), recordings=recordings)
        np.testing.assert_array_equal(values[:, 0], wanted.transpose(order))


@pytest.mark.parametrize("shape", [(1, 3, 3), (1, 9)])
def test_an_order_that_the_shape_does_not_tell_must_be_given(tmp_path, port, load, shape):
    file = log(tmp_path / "a.csv")
    with pytest.raises(InputError, match="does not tell which come first"):
        load(file, port(shape=shape))
    for first, wanted in ("ticks", TICKS[:3]), ("channels", TICKS[:3].T):
        _, (values,) = load(file, port(shape=shape), recordings=RecordingOptions(first_axis=first))
        np.testing.assert_array_equal(values[0].ravel(), wanted.ravel())


def test_an_unnamed_column_that_may_be_a_clock_is_refused(tmp_path, port, load):
    with pytest.raises(InputError, match="may be a clock or a channel"):
        load(log(tmp_path / "a.csv", "", "{t},{x},{y},{z}"), port(shape=(3, 4)))


@pytest.mark.parametrize(("name", "column"), [("label", None), ("act", None), ("act", "ACT")])
def test_a_window_has_the_label_of_most_of_its_ticks(tmp_path, port, load, name, column):
    file = log(tmp_path / "a.csv", f"x,y,z,{name}", "{x},{y},{z},{act}")
    options = RecordingOptions(hop=1, label_column=column)
    dataset, _ = load(file, port(shape=(4, 3)), recordings=options)
    assert (dataset.labels.tolist(), dataset.classes) == ([0] + [1] * 6, ("sit", "walk"))


def test_a_folder_of_logs_is_read_by_the_names_in_its_first(tmp_path, port, load):
    log(tmp_path / "a" / "1.csv")
    log(tmp_path / "a" / "2.csv", ticks=TICKS[:2])
    log(tmp_path / "b" / "1.csv", "z,x,y", "{z},{x},{y}")
    dataset, (values,) = load(tmp_path, port(shape=(8, 3)))
    np.testing.assert_array_equal(values, [TICKS[:8]] * 2)
    assert dataset.labels.tolist() == [0, 1] and dataset.column_names == ("x", "y", "z")
    assert "were skipped: 1" in dataset.notices[0]


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((20, 3), {}, "too few ticks for one window"),
        ((5, 2), {}, "pick the model's channels with --columns"),
        ((5, 2), {"columns": ("x", "w")}, "no single column 'w', which --columns names"),
        ((5, 3), {"first_axis": "channels"}, "are no axis of input"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(tmp_path, port, load, shape, options, words):
    with pytest.raises(InputError, match=words):
        load(log(tmp_path / "a.csv"), port(shape=shape), recordings=RecordingOptions(**options))
