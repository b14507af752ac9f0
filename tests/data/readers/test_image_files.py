"""Reading images from class directories and idx files."""

import gzip
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import ExifTags, Image

from seedbed.data.readers.files import read_bytes
from seedbed.data.readers.images import read_images, read_unlabelled_images
from seedbed.data.readers.presets import SAMPLES_DIRECTORY
from seedbed.errors import UserError

IMAGES, LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
TRAIN_LABELS = SAMPLES_DIRECTORY / "fashion/train-labels-idx1-ubyte.gz"


def save_image(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("L", (6, 4), 100)).save(path, **options)


@pytest.fixture
def idx_set(tmp_path):
    for name in (IMAGES, LABELS):
        (tmp_path / name).write_bytes(gzip.decompress((SAMPLES_DIRECTORY / "fashion" / f"{name}.gz").read_bytes()))
    return tmp_path


def test_shipped_sample_is_balanced():
    images = read_images(SAMPLES_DIRECTORY / "fashion")
    assert images.pixels.shape == (10_000, 1, 28, 28)
    counts = {(split, str(label)): n for split, n in [("train", 900), ("test", 100)] for label in range(10)}
    assert Counter(zip(images.splits, images.labels, strict=True)) == counts
    assert images.names[9017] == "test/17"


def test_idx_files_are_read_alike_with_and_without_labels(idx_set):
    labelled = read_images(idx_set, size=[8, 6], channels=3)
    (idx_set / LABELS).unlink()
    unlabelled = read_unlabelled_images([idx_set / IMAGES], [8, 6], 3)
    assert (labelled.pixels.shape, set(labelled.splits)) == ((1000, 3, 8, 6), {""})
    assert labelled.names == unlabelled.names
    np.testing.assert_array_equal(labelled.pixels, unlabelled.pixels)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda root: (root / IMAGES).write_bytes((root / IMAGES).read_bytes()[:999]), f"{IMAGES} is truncated"),
        (lambda root: (root / IMAGES).write_text("<html>"), f"{IMAGES} is not an idx file"),
        (lambda root: shutil.copy(root / LABELS, root / IMAGES), f"{IMAGES} does not hold images"),
        (
            lambda root: (root / LABELS).write_bytes(read_bytes(TRAIN_LABELS)),
            "1,000 images",
        ),
        (lambda root: (root / LABELS).unlink(), f"Put {LABELS}"),
        (lambda root: shutil.copy(TRAIN_LABELS, root), "has no images"),
    ],
)
def test_corrupt_idx_file_raises_with_its_name(idx_set, corrupt, message):
    corrupt(idx_set)
    with pytest.raises(UserError, match=message):
        read_images(idx_set)


def test_mixed_sizes_modes_and_corrupt_files(tmp_path):
    save_image(tmp_path / "car/2.png")
    save_image(tmp_path / "car/10.PNG", Image.new("RGB", (90, 70), (10, 20, 30)))
    save_image(tmp_path / "train/clear.png", Image.new("RGBA", (6, 4), (0, 0, 0, 0)))
    save_image(tmp_path / "train/deep.png", Image.fromarray(np.full((4, 6), 257 * 50, np.uint16)))
    save_image(tmp_path / "train/.hidden.png")
    (tmp_path / "car/notes.txt").write_text("not an image")
    (tmp_path / "car/cut.png").write_bytes((tmp_path / "car/10.PNG").read_bytes()[:60])
    images = read_images(tmp_path)
    assert images.names == ["car/2.png", "car/10.PNG", "train/clear.png", "train/deep.png"]
    assert (images.labels, set(images.splits)) == (["car", "car", "train", "train"], {""})
    assert images.pixels.shape == (4, 3, 4, 6)
    assert images.pixels[:, :, 0, 0].tolist() == [[100] * 3, [10, 20, 30], [255] * 3, [50] * 3]
    assert "car/cut.png" in images.notes[0]
    unlabelled = read_unlabelled_images([tmp_path], [4, 6], 3)
    assert unlabelled.names == images.names
    np.testing.assert_array_equal(unlabelled.pixels, images.pixels)


def test_large_sets_are_streamed_with_the_same_pixels(tmp_path, monkeypatch):
    for index, shade in enumerate([10, 20, 10]):
        save_image(tmp_path / f"a/{index}.png", Image.new("RGB", (90, 70), (shade, 0, 200)))
    (tmp_path / "a/1b.png").write_text("damaged")
    in_memory = read_images(tmp_path, [80, 80])
    monkeypatch.setattr("seedbed.data.readers.images.MAX_IN_MEMORY_BYTES", 1000)
    streamed, rows = read_images(tmp_path, [80, 80]), np.array([2, 1])
    assert not isinstance(streamed.pixels, np.ndarray)
    assert (streamed.pixels.shape, streamed.duplicate_ids.tolist()) == ((3, 3, 80, 80), [0, 1, 0])
    np.testing.assert_array_equal(streamed.pixels[rows], in_memory.pixels[rows])
    (tmp_path / "a/2.png").unlink()
    with pytest.raises(UserError, match="2.png cannot be read"):
        streamed.pixels[rows]


def test_exif_orientation_is_applied(tmp_path):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(tmp_path / "a/turned.png", Image.fromarray(np.rot90(upright)), exif=exif)
    np.testing.assert_array_equal(read_images(tmp_path).pixels[0, 0], upright)


def test_predefined_splits_are_kept(tmp_path):
    for name in ("Train/cat/1.png", "valid/cat/1.png", "test/cat/deep/1.png", "test/loose.png"):
        save_image(tmp_path / "pets" / name, Image.new("L", (100, 80)))
    images = read_images(tmp_path)
    assert (list(images.splits), images.labels) == (["train", "test", "val"], ["cat"] * 3)
    assert images.pixels.shape == (3, 1, 64, 64)
    assert "test/loose.png" in images.notes[0]


def test_missing_class_directories_and_excessive_size_raise(tmp_path):
    save_image(tmp_path / "a/1.png")
    with pytest.raises(UserError, match="one directory per class"):
        read_images(tmp_path / "a")
    with pytest.raises(UserError, match="memory.*data.size"):
        read_images(tmp_path, size=[10**7, 10**7])
