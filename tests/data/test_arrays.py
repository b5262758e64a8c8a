import pickle
import tracemalloc

import numpy as np
import pytest

from onnx2mcu.data import load_samples, noise_samples
from onnx2mcu.errors import InputError

VALUES = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture
def npz(tmp_path):
    def write(*unnamed, **arrays):
        np.savez_compressed(tmp_path / "data.npz", *unnamed, **arrays)
        return tmp_path / "data.npz"

    return write


@pytest.mark.parametrize(
    "stored",
    [
        VALUES,
        VALUES[:, None],
        VALUES.astype(np.uint8),
        VALUES.astype(np.float16),
        VALUES.astype(">f8"),
        np.asfortranarray(VALUES),
    ],
)
def test_arrays_are_cast_without_scaling(stored, npz, load, port, tmp_path):
    np.save(tmp_path / "data.npy", stored)
    for path in (tmp_path / "data.npy", npz(x=stored, other=np.array([{}], object))):
        dataset, (got,) = load(path, port())
        assert got.dtype == np.float32 and np.array_equal(got, VALUES[:, None])
        assert dataset.labels is None and not dataset.notices


def test_samples_can_be_indexed_and_sliced(npz, port):
    samples = load_samples(npz(VALUES), [port()]).samples
    assert np.array_equal(samples[-1][0], VALUES[-1:])
    assert [sample[0][0, 0] for sample in samples[1::2]] == [4, 12, 20]


def test_an_optional_input_may_be_absent(npz, load, port):
    ports = port("state", (2, 1, 2)), port()
    dataset, _ = load(npz(x=VALUES), *ports, optional={"state"})
    assert dataset.ports == ports[1:]
    dataset, (state, _) = load(
        npz(x=VALUES, state=VALUES.reshape(6, 2, 2)), *ports, optional={"state"}
    )
    assert dataset.ports == ports and state.shape == (6, 2, 1, 2)


def test_channels_last_takes_either_order(npz, load, port):
    first = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
    last = first.transpose(0, 2, 3, 1)
    for stored in (first, last):
        _, (got,) = load(npz(x=stored), port(shape=(1, 4, 5, 3), channels_last=True))
        assert np.array_equal(got[:, 0], last)


def test_an_order_that_the_shape_cannot_tell_is_named(npz, load, port):
    cube = np.arange(54).reshape(2, 3, 3, 3)
    dataset, (got,) = load(npz(x=cube), port(shape=(1, 3, 3, 3), channels_last=True))
    assert np.array_equal(got[:, 0], cube) and "read as channels-last" in dataset.notices[0]


@pytest.mark.parametrize(
    ("arrays", "spec", "words"),
    [
        ({"x": VALUES[:, :3]}, {}, r"\[3\], but input 'x' takes \[1, 4\]"),
        ({"x": VALUES.T}, {}, "swapped"),
        ({"x": VALUES.reshape(4, 2, 3)}, {"shape": (1, 3, 2)}, "swapped"),
        ({"x": VALUES}, {"shape": (1, 2, 2)}, "reshape"),
        ({"y": VALUES}, {}, "no samples for input 'x': it holds 'y'"),
        ({"x": VALUES[:0]}, {}, "no samples"),
        ({"x": np.where(VALUES == 9, np.nan, VALUES)}, {}, "'x' holds NaN"),
        ({"x": np.where(VALUES == 9, np.inf, VALUES)}, {}, "'x' holds infinity"),
        ({"x": VALUES.astype(float) * 1e300}, {}, "float32"),
        ({"x": VALUES * 10}, {"dtype": "int8"}, "-128 to 127, but the data has 130"),
        ({"x": VALUES.astype(np.int8) - 1}, {"dtype": "uint8"}, "has -1"),
        ({"x": VALUES / 2}, {"dtype": "int64"}, "has 0.5"),
        ({"x": VALUES}, {"dtype": "bool"}, "has 2"),
        ({"x": VALUES.astype(complex)}, {}, "complex"),
        ({"x": VALUES.astype(object)}, {}, "pickled"),
    ],
)
def test_bad_arrays_are_refused_by_name(arrays, spec, words, npz, port):
    with pytest.raises(InputError, match=words):
        load_samples(npz(**arrays), [port(**spec)])


def test_inputs_need_equally_many_samples(npz, port):
    with pytest.raises(InputError, match="6 for 'x', 5 for 'y'"):
        load_samples(npz(x=VALUES, y=VALUES[1:]), [port(), port("y")])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (pickle.dumps([1, 2]), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\x93NUMPY\x01\x00\x05\x00{'de", "not a NumPy array"),
        (bytes(range(100)), "no format"),
    ],
)
def test_files_are_named_for_what_they_are(content, words, port, tmp_path):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_samples(tmp_path / "data", [port()])


def test_a_truncated_array_is_refused(port, tmp_path):
    np.save(path := tmp_path / "data.npy", VALUES)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        load_samples(path, [port()])


@pytest.mark.parametrize("stored", [np.ones((6, 4)), np.tile(VALUES[0], (6, 1))])
def test_constant_data_draws_a_notice(stored, npz, port):
    assert "'x' is constant" in load_samples(npz(x=stored), [port()]).notices[0]


@pytest.mark.parametrize(
    "labels",
    [
        [2, 0, 1, 1, 0, 2],
        [[2.0], [0], [1], [1], [0], [2]],
        np.eye(3)[[2, 0, 1, 1, 0, 2]],
        list("cabbac"),
    ],
)
def test_labels_become_class_numbers(labels, npz, port):
    dataset = load_samples(npz(x=VALUES, labels=labels), [port()])
    assert dataset.labels.tolist() == [2, 0, 1, 1, 0, 2]


@pytest.mark.parametrize("labels", [[1, 2], np.linspace(0, 1, 6), np.array([None] * 6)])
def test_unusable_labels_draw_a_notice(labels, npz, port):
    dataset = load_samples(npz(x=VALUES, labels=labels), [port()])
    assert dataset.labels is None and "labels are ignored" in dataset.notices[0]


def test_a_folder_is_read_in_counting_order(load, port, tmp_path):
    np.save(tmp_path / "take2.npy", VALUES[0])
    np.save(tmp_path / "take10.npy", VALUES[1:])
    np.save(tmp_path / "labels.npy", np.arange(6))
    (tmp_path / "._take2.npy").write_bytes(b"left by macOS")
    dataset, (got,) = load(tmp_path, port())
    assert np.array_equal(got[:, 0], VALUES) and dataset.labels.tolist() == list(range(6))


def test_a_folder_feeds_several_inputs_by_name(load, port, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    (tmp_path / "y").mkdir()
    for index, row in enumerate(VALUES):
        np.save(tmp_path / "y" / f"{index}.npy", -row)
    _, (x, y) = load(tmp_path, port(), port("y"))
    assert np.array_equal(x[:, 0], VALUES) and np.array_equal(y, -x)


def test_memory_does_not_grow_with_the_samples(npz, port):
    path = npz(x=np.zeros((2000, 4096), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in load_samples(path, [port(shape=(1, 4096))]).samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000 and peak < 8 << 20  # The samples take 32 MB.


def test_noise_repeats_and_keeps_indices_small(port):
    ports = [
        port(),
        port("pixels", (1, 999), "uint8"),
        port("ids", (1, 99), "int64"),
        port("on", (), "bool"),
    ]
    first, second = noise_samples(ports, 4), noise_samples(ports, 4)
    assert [(x.shape, x.dtype) for x in first[2]] == [(p.shape, p.dtype) for p in ports]
    assert all(map(np.array_equal, first[2], second[2]))
    assert first[3][1].max() > 250 and set(first[0][2].ravel()) == {0, 1}
