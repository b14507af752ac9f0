"""Migrations of the files that earlier releases stored, each applied once when the file is read.

Format 1 was written by seedbed 0.1. Format 2 has gained keys since 0.2.0, which get the values that reproduce the
earlier behaviour. Migrations work on plain containers, and never import a class that a file names.
"""

from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.errors import UserError
from seedbed.results.files import FORMAT, OUTPUTS, open_arrays
from seedbed.results.versions import get_dataset_key
from seedbed.utils.hashing import compute_hash


def migrate_record(record: dict[str, Any], run_directory: Path) -> dict[str, Any]:
    """Return `record`, the content of job.json or result.json in `run_directory`, with the current keys.

    Its `format` remains that of the file, since a run of a later format supersedes it.
    """
    settings, fingerprint = record.get("settings") or {}, dict(record.get("fingerprint") or {})
    migrated = record | {"fingerprint": fingerprint}
    if "request" not in fingerprint:  # the run recorded no input files, only one hash of its data
        fingerprint["request"] = fingerprint.get("job")
        if data_hash := fingerprint.get("data"):
            data_key = f"data:{get_dataset_key(settings)}:{settings.get('data._target_')}"
            fingerprint["data_versions"] = {data_key: data_hash}
    if record["format"] > 1:
        return migrated

    if "code" in fingerprint and "sources" not in fingerprint:  # "<hash of seedbed>-<hash of the user's classes>"
        package_hash, _, user_hash = fingerprint["code"].partition("-")
        user_classes = f"{settings.get('model._target_')} {settings.get('task._target_')}"
        fingerprint["sources"] = {"seedbed": package_hash, user_classes: user_hash}
        if user_hash:  # reports show the first 8 characters, which must depend on both hashes
            fingerprint["code"] = package_hash[:4] + user_hash[:4] + package_hash[4:] + user_hash[4:]
    if "val" not in fingerprint and "metrics" in record:
        with suppress(UserError), open_arrays(run_directory / OUTPUTS) as arrays:  # the reader reports a damaged file
            if "val/observed" in arrays:
                fingerprint["val"] = compute_hash(arrays["val/observed"].tobytes())
    return migrated | {"can_blend": False}  # the fitted baselines were not stored


def migrate_outputs(arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Return the `arrays` of outputs.npz with `task` and `quantiles`, which format 1 did not store."""
    if "task" in arrays or "test/predicted" not in arrays:
        return arrays
    task = "classification" if arrays["test/predicted"].ndim == 2 else "regression"
    return ChainMap({"task": np.array(task), "quantiles": np.zeros(0)}, arrays)  # type: ignore[arg-type]


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the content of model.ckpt in the current format. The containers of `checkpoint` are modified."""
    if checkpoint["format"] == 1:
        checkpoint = _migrate_format_1_checkpoint(checkpoint)
    if "fitted" in checkpoint["data"]:
        _add_fitted_defaults(checkpoint["kind"], checkpoint["data"], checkpoint["config"]["data"])
    return checkpoint


def list_comparable_keys(stored_identity: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    """Return the config keys on which a last.ckpt with `stored_identity` must agree with the job's `identity`."""
    if "loss.name" not in stored_identity:
        return list({**stored_identity, **identity})
    # Format 1 had other keys for the loss, and lacked many current keys.
    return [key for key in stored_identity if key in identity and not key.startswith(("loss.", "scheduler._target_"))]


def _migrate_format_1_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    config = checkpoint["config"] | {"loss": {"_target_": None}, "metric": {"_target_": None}, "trainer": {}}
    data_config, fitted, labels = config["data"], checkpoint["fitted"], checkpoint["labels"]
    if labels and labels == data_config.get("class_names"):
        fitted["class_names"] = {str(index): name for index, name in enumerate(labels)}
    if timeline := fitted.get("timeline"):
        fitted["inferred_formats"] = fitted.pop("habits", {}) | {"weeks": False, "day_numbers": False}
        timeline["days_of_month"] = [timeline.pop("day_of_month")]
        if checkpoint["kind"] == "remaining_life":
            fitted["interval"] = timeline["stride"] if timeline["unit"] == "step" else 1
        else:
            _migrate_format_1_forecast(fitted, data_config)
    batch_size = data_config.get("batch_size", 128)
    state = {"fitted": fitted, "labels": labels, "spec": checkpoint["inputs"], "batch_size": batch_size}
    return checkpoint | {"format": FORMAT, "config": config, "data": state}


def _migrate_format_1_forecast(fitted: dict[str, Any], data_config: dict[str, Any]) -> None:
    from seedbed.data.readers.timeline import Timeline  # imports pandas, which reports do not need

    timeline, window = Timeline(**fitted["timeline"]), data_config["window"]
    fitted |= {"season": timeline.season, "seasons": timeline.seasons, "intermittent": False, "never_negative": False}
    fitted["inputs"] = {
        "window": window,
        "level_window": data_config.get("level_window") or window,
        "seasons": data_config.get("seasons") or [],
        "scaling": data_config["scaling"],
    }
    fitted["numeric_covariates"] = [name for name, column in fitted["columns"].items() if "mean" in column]
    for name in fitted["numeric_covariates"]:
        fitted["columns"][name] |= {"low": -np.inf, "high": np.inf}  # values were not clipped
    series = fitted["series"]
    unknown_times = np.full(len(series["names"]), np.nan)
    series |= {"spread": series["statistics"][:, 1], "last": unknown_times, "last_before_test": unknown_times}


def _add_fitted_defaults(kind: str, state: dict[str, Any], data_config: dict[str, Any]) -> None:
    """Add to `state["fitted"]` the keys that the DataModules of `kind` gained within format 2."""
    defaults: dict[str, Any] = {}
    if kind == "forecast":
        defaults = {"scales_constant_series": False}
    elif kind == "images":
        defaults = {"pixel_shape": state["spec"]["shape"]}
    elif kind == "text":
        defaults = {"declared_config": False}  # backbones always used mean pooling
    elif kind == "table":
        defaults = {"effects": {}, "calendar": {}}
        for key in ("group", "time"):
            names = data_config.get(key) or []
            defaults[f"{key}_columns"] = names if isinstance(names, list) else [names]
    state["fitted"] = defaults | state["fitted"]
