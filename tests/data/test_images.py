import numpy as np
import pytest
from PIL import ExifTags, Image

from onnx2mcu.data import ImageOptions
from onnx2mcu.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.fixture
def read(tmp_path, load, port):
    def run(shape, pixels=PIXELS, dtype="float32", **options):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        dataset, (got,) = load(tmp_path, port("x", shape, dtype), images=ImageOptions(**options))
        return got[0], dataset.notices

    return run


def test_the_input_shape_decides_the_layout(read):
    assert np.array_equal(read((1, 5, 6, 3))[0][0], PIXELS)
    assert np.array_equal(read((1, 3, 5, 6))[0][0], PIXELS.transpose(2, 0, 1))
    for shape in ((1, 1, 5, 6), (1, 5, 6, 1), (1, 5, 6), (5, 6)):
        assert np.array_equal(read(shape, PIXELS[..., 0])[0].squeeze(), PIXELS[..., 0])


def test_mean_and_std_follow_the_channel_order(read):
    got, notices = read((1, 5, 6, 3), channel_order="bgr", mean=(10, 20, 30), std=(2,))
    assert np.array_equal(got[0], (PIXELS[..., ::-1] - np.array([10, 20, 30])) / 2)
    assert "BGR" in notices[0] and "-15 to 122.5" in notices[0]


def test_fractions_apply_to_pixels_from_0_to_1(read):
    got, _ = read((1, 5, 6, 3), mean=(0.5,), std=(0.25,))
    assert np.allclose(got[0], (PIXELS / 255 - 0.5) / 0.25)


def test_an_int8_input_needs_a_mean(read):
    assert np.array_equal(read((1, 5, 6, 3), dtype="int8", mean=(128,))[0][0], PIXELS - 128.0)
    with pytest.raises(InputError, match="mean of 128"):
        read((1, 5, 6, 3), dtype="int8")


def test_sixteen_bit_pixels_are_scaled(read):
    assert np.array_equal(read((5, 6), PIXELS[..., 0].astype(np.uint16) * 257)[0], PIXELS[..., 0])


def test_resizing(read):
    wide = np.tile(np.repeat(np.uint8([90, 200, 90]), 8), (8, 1))
    assert read((8, 8), wide, resize="stretch")[0][4, [0, 4]].tolist() == [90, 200]
    assert read((8, 8), wide, resize="crop")[0].min() == 200
    assert read((6, 6), wide, resize="pad")[0][:, 0].tolist() == [0, 0, 90, 90, 0, 0]
    with pytest.raises(InputError, match="24 x 8"):
        read((8, 8), wide, resize="none")


@pytest.mark.parametrize(("names", "labels"), [(("dog", "cat"), [0, 1]), (("10", "2"), [1, 0])])
def test_sub_folders_are_classes(names, labels, tmp_path, load, port):
    for shade, name in enumerate(names):
        (tmp_path / name).mkdir()
        Image.new("L", (4, 4), shade).save(tmp_path / name / "a.PNG")
    dataset, (got,) = load(tmp_path, port(shape=(1, 1, 4, 4)))
    assert dataset.labels.tolist() == labels and got[:, 0, 0, 0, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((1, 5, 6, 7), {}, "not one image"),
        ((1, 5, 6, 3), {"mean": (1, 2)}, "2 numbers"),
        ((1, 5, 6, 3), {"std": (0,)}, "above zero"),
        ((1, 5, 6, 3), {"resize": "squash"}, "stretch, crop"),
    ],
)
def test_bad_options_are_refused(shape, options, words, read):
    with pytest.raises(InputError, match=words):
        read(shape, **options)


def test_a_damaged_image_is_named(read, tmp_path):
    (tmp_path / "b.jpg").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"b\.jpg cannot be read"):
        read((1, 5, 6, 3))


def test_folders_of_numbers_are_numbered_as_text_and_an_empty_one_counts(tmp_path, load, port):
    for number in range(12):
        (tmp_path / str(number)).mkdir()
        if number != 1:
            Image.new("L", (4, 4), number).save(tmp_path / str(number) / "a.png")
    dataset, _ = load(tmp_path, port(shape=(1, 1, 4, 4)))
    assert dataset.classes[:5] == ("0", "1", "10", "11", "2")
    assert dataset.labels.tolist() == [0, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]


def test_no_file_is_skipped_in_silence(tmp_path, load, port):
    for name in ("a.jfif", "b.JPE", "c.pjpeg", "d"):
        Image.new("L", (4, 4), 9).save(tmp_path / name, "JPEG")
    for name in ("notes.txt", "Thumbs.db", ".DS_Store"):
        (tmp_path / name).write_text("no image")
    dataset, (got,) = load(tmp_path, port(shape=(4, 4)))
    assert len(got) == 3 and dataset.notices[1].endswith("skipped: 1 without a suffix, 1 .txt.")
    (tmp_path / "e.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"e\.HEIC cannot be read"):
        load(tmp_path, port(shape=(4, 4)))


@pytest.mark.parametrize(("suffix", "mode"), [("jpg", "RGB"), ("png", "P"), ("tif", "L")])
def test_a_large_photo_is_turned_and_shrunk_as_a_plain_resize_would(
    suffix, mode, tmp_path, load, port
):
    photo = Image.fromarray(PIXELS).resize((2503, 2101), Image.Resampling.BILINEAR).convert(mode)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.save(tmp_path / f"a.{suffix}", exif=exif, compress_level=0)
    _, (got,) = load(tmp_path, port(shape=(1, 32, 24, 3)))
    upright = photo.convert("RGB").transpose(Image.Transpose.ROTATE_270)
    assert np.abs(got[0, 0] - upright.resize((24, 32), Image.Resampling.BILINEAR)).max() <= 2
