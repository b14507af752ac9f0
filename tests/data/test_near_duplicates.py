"""Near-duplicates share a split, and examples that are only similar are not grouped."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from seedbed.data.arrays import Arrays
from seedbed.data.images import Images
from seedbed.data.recordings import Recordings
from seedbed.data.text import Text


def load_data(data_class, path, **keys):
    data = data_class(path=str(path), **keys)
    data.load()
    return data


def load_arrays(tmp_path, **arrays):
    np.savez(tmp_path / "arrays.npz", **arrays)
    return load_data(Arrays, tmp_path / "arrays.npz")


def load_texts(tmp_path, texts, labels):
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "texts.csv", index=False)
    return load_data(Text, tmp_path / "texts.csv")


def assert_split_by_origin(data, origins):
    origins = np.asarray(origins)
    assert sum(len(set(origins[examples])) for examples in data.splits.values()) == len(set(origins))
    assert len(set(data.groups)) >= 0.9 * len(set(origins))
    assert any("clusters of near-duplicates" in note for note in data.recorded_messages)


def test_reencoded_resized_and_brightened_images(tmp_path):
    generator = np.random.default_rng(0)
    for index in range(30):
        directory = tmp_path / "ab"[index % 2]
        directory.mkdir(exist_ok=True)
        image = Image.fromarray(generator.integers(0, 256, (5, 5, 3), np.uint8)).resize((24, 24))
        image.save(directory / f"{index}_original.png")
        image.save(directory / f"{index}_compressed.jpg", quality=40)
        image.resize((15, 15)).save(directory / f"{index}_small.bmp")
        ImageEnhance.Brightness(image).enhance(1.15).save(directory / f"{index}_bright.png")
    data = load_data(Images, tmp_path)
    assert_split_by_origin(data, [name.split("_")[0] for name in data.names])


def test_edited_texts_with_a_common_footer(tmp_path):
    words = np.char.add("w", np.random.default_rng(0).integers(0, 300, (60, 12)).astype(str)).tolist()
    variants = [
        *(" ".join(text) for text in words),
        *(",  ".join(text).upper() + "!" for text in words),
        *(" ".join([*text[:5], "typo", *text[6:]]) for text in words),
    ]
    footer = " ".join(f"footer{index}" for index in range(30))
    for suffix in ("", f" {footer}"):
        data = load_texts(tmp_path, [text + suffix for text in variants], np.arange(180) % 2)
        assert_split_by_origin(data, np.arange(180) % 60)


def test_texts_from_one_template_are_not_grouped(tmp_path):
    texts = [f"please book a table in city{a} on day{b} for the whole team" for a in range(15) for b in range(15)]
    data = load_texts(tmp_path, texts, np.arange(225) % 2)
    assert (len(set(data.groups)), data.recorded_messages) == (225, [])


@pytest.mark.parametrize(
    ("shape", "origin_count", "copy_count"), [((4,), 300, 3), ((30, 8), 12, 80), ((2, 6, 6), 50, 2)]
)
def test_rounded_and_noisy_array_rows(tmp_path, shape, origin_count, copy_count):
    generator = np.random.default_rng(0)
    origins = np.arange(origin_count * copy_count) % origin_count
    x = generator.normal(size=(origin_count, *shape))[origins]
    x = (x + 1e-3 * generator.normal(size=x.shape)).round(3) * np.geomspace(1, 100, shape[-1])
    assert_split_by_origin(load_arrays(tmp_path, x=x, y=generator.normal(size=origin_count)[origins]), origins)


def test_noisy_copies_of_recordings(tmp_path):
    generator = np.random.default_rng(0)
    values = np.tile(generator.normal(size=40 * 20), 3) + 0.01 * generator.normal(size=120 * 20)
    recording = np.arange(120).repeat(20)
    pd.DataFrame({"recording": recording, "x": values, "label": recording % 2}).to_csv(tmp_path / "a.csv", index=False)
    assert_split_by_origin(load_data(Recordings, tmp_path / "a.csv"), np.arange(120) % 40)


@pytest.mark.parametrize(
    "create_inputs",
    [
        lambda noise, y: noise[:, :1],
        lambda noise, y: noise[:, :2],
        lambda noise, y: noise.cumsum(0),
        lambda noise, y: np.exp(2 * noise),
        lambda noise, y: 0.3 * noise + np.eye(20)[y],
    ],
    ids=["one feature", "two features", "random walk", "heavy tails", "separated classes"],
)
def test_similar_array_rows_are_not_grouped(tmp_path, create_inputs):
    y = np.arange(600) % 20
    data = load_arrays(tmp_path, x=create_inputs(np.random.default_rng(0).normal(size=(600, 20)), y), y=y)
    assert (len(set(data.groups)), data.recorded_messages) == (600, [])


def test_tight_classes_are_noted_and_not_grouped(tmp_path):
    y = np.arange(400) % 20
    data = load_arrays(tmp_path, x=np.eye(20)[y] + 1e-3 * np.random.default_rng(0).normal(size=(400, 20)), y=y)
    assert len(set(data.groups)) == 400 and "400 examples lie in tight clusters" in data.recorded_messages[0]


def test_rare_duplicates_keep_the_splits_of_a_benchmark(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 10))
    y = np.arange(500) % 2
    expected = load_arrays(tmp_path, x=x[:400], y=y[:400], x_test=x[400:], y_test=y[400:]).splits["val"]
    x[1] = x[0] + 1e-4
    data = load_arrays(tmp_path, x=x[:400], y=y[:400], x_test=x[400:], y_test=y[400:])
    np.testing.assert_array_equal(data.splits["val"], expected)
    assert "2 examples have a near-duplicate, such as '0' and '1'" in data.recorded_messages[0]
    groups = load_arrays(tmp_path, x=x, y=y).groups
    assert groups[0] == groups[1] and len(set(groups)) > 490
