"""Simulated fleets with known lifetimes, and a `RunToFailure` that loads one without a file or a config."""

import numpy as np
import pandas as pd

from seedbed.data.run_to_failure import RunToFailure


def create_fleet(seed, follow_up=np.inf, count=120):
    """Return `count` machines that live about 60 steps, censored after `follow_up`, with one noisy wear sensor."""
    generator = np.random.default_rng(seed)
    lives = np.clip(generator.normal(60, 20, count), 8, None).astype(int)
    frame = pd.DataFrame({"unit": np.repeat(np.arange(count), lives), "life": np.repeat(lives, lives)})
    frame["time"] = frame.groupby("unit").cumcount() + 1
    frame["wear"] = 6 * np.exp((frame.time - frame.life) / 12) + generator.normal(size=len(frame))
    follow_up = np.broadcast_to(follow_up, count)[frame.unit]
    return frame.assign(broke=(frame.life <= follow_up) * 1)[frame.time <= follow_up].reset_index(drop=True)


def load_fleet(frame, **config):
    """Return a loaded `RunToFailure` of `frame`."""
    data = RunToFailure(**{"window": 10} | config)
    data.read = lambda: data.read_fleet(frame, is_labelled=True)
    data.load()
    return data


def get_all_examples(data):
    """Return the sorted examples of all splits of `data`."""
    return np.sort(np.concatenate(list(data.splits.values())))
