"""16-bit and float images, and directories with several idx sets."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from seedbed.data.images import Images
from seedbed.data.readers.images import read_images
from seedbed.errors import UserError


def write_gradients(directory, dtype, offset, scale, count=8):
    """The class is the direction of the gradient. One pixel of each image is saturated."""
    generator, gradient = np.random.default_rng(0), np.tile(np.linspace(0, 1, 16), (16, 1))
    for label, pattern in {"horizontal": gradient, "vertical": gradient.T}.items():
        (directory / label).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            values = offset + scale * (0.7 * pattern + 0.3 * generator.random((16, 16)))
            values[0, index] = 65535
            Image.fromarray(values.astype(dtype)).save(directory / label / f"{index}.tif")


def load_images(path):
    data = Images(path=str(path))
    data.load()
    return data


def get_inputs(data, examples):
    return data.gather(torch.from_numpy(examples))["x"]


@pytest.mark.parametrize("encoding", [("uint16", 0, 120), ("uint16", 29_450, 200), ("float32", -20, 15)])
def test_contrast_is_kept_in_training_prediction_and_export(tmp_path, encoding):
    write_gradients(tmp_path, *encoding)
    data = load_images(tmp_path)
    x = get_inputs(data, np.arange(16))
    slopes = x[:, 0, 1:, -1].mean(1) - x[:, 0, 1:, 0].mean(1)
    assert slopes[:8].min() > 0.6 and slopes[8:].abs().max() < 0.15 and x.max() < 11

    restored = Images()
    restored.load_state_dict(data.state_dict())
    examples = restored.load_unlabelled([tmp_path / data.names[3]], False)
    torch.testing.assert_close(get_inputs(restored, examples), x[3:4])
    transform = restored.create_transform()
    raw = torch.from_numpy(np.array(Image.open(tmp_path / data.names[3]), np.float32))[None, None]
    np.testing.assert_array_equal(transform.get_export_inputs(restored, examples)["x"], raw)
    torch.testing.assert_close(transform({"x": raw})["x"], x[3:4])


def test_value_range_ignores_test_images(tmp_path):
    write_gradients(tmp_path / "train", "float32", 20, 15)
    ranges = []
    for offset in (20, 500):
        write_gradients(tmp_path / "test", "float32", offset, 16)
        ranges.append(load_images(tmp_path).fitted["value_range"])
    assert ranges[0] == ranges[1] and 20 < ranges[0][0] < ranges[0][1] < 35


def test_incompatible_bit_depths_raise(tmp_path):
    write_gradients(tmp_path, "uint16", 0, 120)
    data = load_images(tmp_path)
    Image.new("L", (16, 16)).save(tmp_path / "vertical/preview.png")
    with pytest.raises(UserError, match="preview.png is an 8-bit image"):
        data.load_unlabelled([tmp_path / "vertical/preview.png"], False)
    with pytest.raises(UserError, match="mix 8-bit files such as vertical/preview.png"):
        load_images(tmp_path)


def test_16_bit_color_keeps_its_low_bytes(tmp_path):
    values = np.random.default_rng(0).integers(0, 700, (4, 5, 3)).astype(">u2")
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 5, 4, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    ]
    content = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    np.testing.assert_array_equal(read_images(tmp_path).pixels[0], values.transpose(2, 0, 1))


def test_two_idx_sets_raise_with_both_names(tmp_path):
    for name in ("digits-train", "digits-test", "letters-train", "letters-test"):
        (tmp_path / f"emnist-{name}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8))
        (tmp_path / f"emnist-{name}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + bytes([0, 1]))
    with pytest.raises(UserError, match="2 idx data sets.*emnist-digits-train.*emnist-letters-train.*data.path"):
        read_images(tmp_path)
    assert len(read_images(tmp_path / "emnist-digits-train-images-idx3-ubyte").names) == 2
