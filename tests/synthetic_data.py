"""Small generated data sets, and the overrides that read them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from seedbed.data.base import map_nested
from seedbed.sweep.compose import compose_sweep
from seedbed.training.baselines import get_fitted_baselines
from seedbed.training.builders import build_components
from seedbed.training.datamodules import clear_data_cache, load_data
from seedbed.training.scoring import Prediction


def create_sales_table(days=140, stores=("A", "B", "C"), seed=0):
    random = np.random.default_rng(seed)
    frames = []
    for number, store in enumerate(stores):
        dates = pd.date_range("2024-01-01", periods=days)
        promo = (random.random(days) < 0.2).astype(int)
        units = 50 * (number + 1) * (1 + 0.3 * (dates.day_of_week > 4) + 0.5 * promo) + random.normal(0, 2, days)
        columns = {"date": dates, "store": store, "units": units.round(2), "promo": promo}
        extras = {"visits": random.normal(9, 1, days).round(2), "sky": random.choice(["sun", "rain"], days)}
        frames.append(
            pd.DataFrame(columns | extras | {"region": "north" if number else "south", "area": 10.0 + number})
        )
    return pd.concat(frames, ignore_index=True)


def write_timeseries(directory, frame=None, name="sales.csv"):
    (create_sales_table() if frame is None else frame).to_csv(directory / name, index=False)
    return f"data=timeseries data.path={directory / name} data.time=date data.target=units data.series=[store] data.window=7"


def create_engine_table(count=14, seed=0):
    random = np.random.default_rng(seed)
    frames = []
    for unit in range(1, count + 1):
        time = np.arange(1, random.integers(25, 45))
        wear = np.exp((time - time[-1]) / 10)
        noise = random.normal(0, 0.03, (2, len(time)))
        frames.append(pd.DataFrame({"unit": unit, "time": time, "heat": wear + noise[0], "flow": noise[1] - wear}))
    return pd.concat(frames, ignore_index=True).round(4)


def write_run_to_failure(directory, frame=None):
    (create_engine_table() if frame is None else frame).to_csv(directory / "engines.csv", index=False)
    return f"data=run_to_failure data.path={directory / 'engines.csv'} data.window=8"


def create_review_table(count=120, seed=0):
    random = np.random.default_rng(seed)
    words = {"good": ["fine", "great", "superb"], "bad": ["dull", "awful", "poor"]}
    labels = random.choice(list(words), count)
    filler = [f"w{number}" for number in range(40)]
    texts = [
        " ".join([*random.choice(filler, random.integers(2, 9)), *random.choice(words[label], 2)]) for label in labels
    ]
    return pd.DataFrame({"text": texts, "label": labels})


def write_text(directory, frame=None):
    (create_review_table() if frame is None else frame).to_csv(directory / "reviews.csv", index=False)
    return f"data=text data.path={directory / 'reviews.csv'}"


def write_images(directory, count=20):
    random = np.random.default_rng(0)
    for level, label in enumerate(["dark", "grey", "light"]):
        (directory / "pictures" / label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = (random.integers(0, 80, (12, 12, 3)) + 80 * level).astype(np.uint8)
            Image.fromarray(pixels).save(directory / "pictures" / label / f"{number}.png")
    return f"data=images data.path={directory / 'pictures'}"


def write_arrays(directory, shape=(6, 2), count=150, **content):
    x = np.random.default_rng(0).normal(size=(count, *shape))
    np.savez(directory / "arrays.npz", **{"x": x, "y": x.reshape(count, -1)[:, -3:].sum(1)} | content)
    return f"data=arrays data.path={directory / 'arrays.npz'} data.batch_size=16"


DATA_WRITERS = {
    maker.__name__.removeprefix("write_"): maker
    for maker in (write_timeseries, write_run_to_failure, write_text, write_images, write_arrays)
}


def load_data_for(overrides):
    clear_data_cache()
    return load_data(compose_sweep(overrides.split())[0])


def compute_baseline_scores(overrides, split="test"):
    """Each baseline's score under the job's primary metric."""
    clear_data_cache()
    setup = build_components(compose_sweep(overrides.split())[0])
    data, examples = setup.data, setup.data.splits[split]
    found = get_fitted_baselines(setup).predictions
    return {
        name: Prediction(setup.task, data, examples, found[name][split]).compute_score(setup.metric) for name in found
    }


def gather_batch(data, examples):
    return data.gather(torch.from_numpy(np.asarray(examples)))


def read_settings(directory):
    return json.loads((Path(directory) / "job.json").read_text())["settings"]


def read_weights(directory):
    return torch.load(Path(directory) / "model.ckpt")["state_dict"]


def convert_to_lists(content):
    return map_nested(content, torch.Tensor, torch.Tensor.tolist)
