"""A refit of arrays, images or recordings fits its own scalers, which prediction then applies."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from seedbed.data.arrays import Arrays
from seedbed.data.images import Images
from seedbed.data.recordings import Recordings

SPLITS = ("train", "val")
VALUES = 1e6 + np.random.default_rng(0).normal(size=(40, 10, 2))  # float32 cannot resolve these
VALUES[::3, 4, 0] = np.nan
TARGETS = np.random.default_rng(1).normal(size=40)


def create_arrays(directory):
    np.savez(directory / "arrays.npz", x=VALUES, y=TARGETS)
    return Arrays(path=str(directory / "arrays.npz"))


def create_recordings(directory):
    frame = pd.DataFrame(VALUES.reshape(-1, 2), columns=["a", "b"])
    frame.assign(recording=np.arange(40).repeat(10), label=TARGETS.repeat(10)).to_csv(directory / "a.csv", index=False)
    return Recordings(path=str(directory / "a.csv"), val_size=0.2)


def create_images(directory):
    for index, values in enumerate(np.random.default_rng(0).normal(size=(20, 10, 10)).astype(np.float32)):
        (directory / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(values).save(directory / "ab"[index % 2] / f"{index}.tif")
    return Images(path=str(directory))


@pytest.mark.parametrize("create_data", [create_arrays, create_recordings])
def test_refit_statistics_cover_the_added_split(tmp_path, create_data):
    data = create_data(tmp_path)
    data.load()
    for splits, actual in ((SPLITS, data.prepare_refit(SPLITS)), (["train"], data)):
        examples = np.concatenate([data.splits[name] for name in splits])
        values = VALUES[examples].reshape(-1, 2)
        np.testing.assert_allclose(actual.fitted["x"], [np.nanmean(values, 0), np.nanstd(values, 0)], 0, atol=1e-6)
        np.testing.assert_allclose(np.ravel(actual.fitted["y"]), [TARGETS[examples].mean(), TARGETS[examples].std()])


@pytest.mark.parametrize("create_data", [create_arrays, create_recordings, create_images])
def test_prediction_scales_inputs_as_the_refit_did(tmp_path, create_data):
    data, restored = create_data(tmp_path), create_data(tmp_path)
    data.load()
    refit_data = data.prepare_refit(SPLITS)
    restored.load_state_dict(refit_data.state_dict())
    examples = torch.from_numpy(restored.load_unlabelled(data.files, False))
    torch.testing.assert_close(restored.gather(examples)["x"], refit_data.gather(examples)["x"])
    assert not torch.allclose(data.gather(examples)["x"], refit_data.gather(examples)["x"], atol=1e-4)


def test_image_baselines_read_the_refit_pixels(tmp_path):
    data = create_images(tmp_path)
    data.load()
    refit_data, examples = data.prepare_refit(SPLITS), np.arange(20)
    features = data.baselines()["logistic"].copy_for_data(refit_data).features
    torch.testing.assert_close(features.get_images(examples), refit_data.gather(torch.from_numpy(examples))["x"])
