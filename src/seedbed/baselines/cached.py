"""The tuning and fitting of a DataModule's baselines, cached so that all seeds and models share one fit."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from seedbed.baselines.base import Baseline, ValidationSet
from seedbed.baselines.stored import BASELINES_FILE, serialize_states
from seedbed.data.base import Data
from seedbed.metrics import Metric
from seedbed.utils.hashing import compute_hash
from seedbed.utils.storage import load_cached, lock_cache_entry, write_atomically

Predictions = dict[str, dict[str, np.ndarray]]  # by baseline, then by split
Refit = bool | Literal["all"]

MAX_FLOAT64_ELEMENTS = 500_000  # larger prediction arrays are stored as float32


@dataclass
class FittedBaselines:
    """The baselines' `predictions` for every split but train, their serialized `models`, and their cache `name`."""

    predictions: Predictions
    models: bytes
    name: str

    def save(self, run_directory: Path) -> None:
        """Write the models to `run_directory`, as a hard link to an earlier run's file where possible."""
        if not self.predictions:
            return
        with lock_cache_entry(f"{self.name}.saved") as last_path_file:
            with write_atomically(run_directory / BASELINES_FILE) as temporary_path:
                with suppress(OSError, ValueError):
                    last_path = Path(last_path_file.read_text())
                    if last_path.read_bytes() == self.models:
                        os.link(last_path, temporary_path)
                if not temporary_path.exists():
                    temporary_path.write_bytes(self.models)
            with suppress(OSError):  # a full cache must not fail the run
                last_path_file.write_text(str((run_directory / BASELINES_FILE).resolve()))


def fit_baselines(data: Data, metric: Metric | None, refit: Refit, key: str, threads: int) -> FittedBaselines:
    """Return the baselines of `data`, tuned for `metric` on `threads` threads and refitted as `refit` says.

    `key` is a hash of the data, its config and the code. With `metric` and `refit`, it names the cache entry.
    """
    name = f"baselines-{compute_hash(key, metric.get_definition() if metric else None, refit)}"

    def write_entry(path: Path) -> None:
        baselines = data.baselines()  # first, because it imports the libraries whose threads are limited below
        with threadpool_limits(threads):
            predictions, states = fit_and_predict(data, baselines, metric, refit)
        arrays = {f"{name}/{split}": values for name in predictions for split, values in predictions[name].items()}
        np.savez(path, allow_pickle=False, models=np.frombuffer(serialize_states(states), np.uint8), **arrays)

    def read_entry(path: Path) -> FittedBaselines:
        predictions: Predictions = {}
        with np.load(path) as arrays:
            for array_name in arrays:
                if array_name != "models":
                    baseline, split = array_name.rsplit("/", 1)
                    predictions.setdefault(baseline, {})[split] = arrays[array_name]
            return FittedBaselines(predictions, arrays["models"].tobytes(), name)

    return load_cached(f"{name}.npz", write_entry, read_entry)


def fit_and_predict(
    data: Data, baselines: dict[str, Baseline], metric: Metric | None, refit: Refit
) -> tuple[Predictions, dict[str, Any]]:
    """Tune `baselines` on `data` for `metric`, and return their predictions and final states.

    The val split is predicted before any `refit`, and the test split before the fit of `refit="all"`.
    """
    if not baselines:
        return {}, {}
    train_examples, val_examples = get_tuning_split(data)
    validation = ValidationSet(data, val_examples, metric)

    get_refit_data = cache(data.prepare_refit)

    def fit_on_splits(baseline: Baseline, splits: list[str]) -> Baseline:
        # The stored state must match the inputs of the network's last fit, whose `fitted` is in model.ckpt.
        if splits != ["train"] and (refit_data := get_refit_data(tuple(splits))) is not data:
            baseline = baseline.copy_for_data(refit_data)
        baseline.train_splits = splits
        baseline.fit(np.concatenate([data.splits[split] for split in splits]))
        return baseline

    def predict_split(baseline: Baseline, split: str) -> np.ndarray:
        predicted = baseline.data.clip_predictions(np.array(baseline.predict(data.splits[split])))
        return predicted.astype(np.float32, copy=False) if predicted.size > MAX_FLOAT64_ELEMENTS else predicted

    predictions: Predictions = {}
    states = {}
    for name, baseline in baselines.items():
        predictions[name] = {}
        baseline.tune(train_examples, validation)
        if "val" in data.splits:
            predictions[name]["val"] = predict_split(baseline, "val")
            if refit:
                baseline = fit_on_splits(baseline, ["train", "val"])
        else:
            fit_on_splits(baseline, ["train"])
        for split in ("heldout", "test"):
            if split in data.splits:
                predictions[name][split] = predict_split(baseline, split)
        if refit == "all":
            baseline = fit_on_splits(baseline, list(data.splits))
        states[name] = baseline.state_dict()
    return predictions, states


def get_tuning_split(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Return the train and val examples of `data`. Without a val split, hold out 15% of the training groups."""
    train = data.splits["train"]
    if "val" in data.splits:
        return train, data.splits["val"]
    groups = data.group_ids(train).reshape(len(train), -1)[:, 0]
    if (times := getattr(data, "times", None)) is not None and data.kind == "table":
        groups = times[train]
    elif data.kind != "forecast":  # only dates have an order, and files are often sorted by class
        groups = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    is_held_out = groups >= np.quantile(groups, 0.85)
    if is_held_out.all():
        return train, train
    return train[~is_held_out], train[is_held_out]
