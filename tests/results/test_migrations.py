"""Files of earlier releases are read with the current keys."""

import json
from pathlib import Path

import numpy as np
import torch

from seedbed.results.files import FORMAT
from seedbed.results.migrations import list_comparable_keys, migrate_checkpoint, migrate_record
from seedbed.results.runs import Run, read_run
from seedbed.results.versions import select_current_runs

STORED = Path(__file__).parents[1] / "stored"
FORECAST_RUN = STORED / "format-1/runs/timeseries-mlp"


def create_format_1_run(code, data, finished_at, seed):
    settings = {"data.path": "a.csv", "model._target_": "net.Net", "optimizer.lr": seed}
    fingerprint = {"job": f"{code}{data}{seed}", "data": data, "code": code}
    record = {"format": 1, "settings": settings, "fingerprint": fingerprint, "finished_at": finished_at}
    return Run(Path(), "finished", migrate_record(record, Path()))


def test_format_1_run_has_a_val_fingerprint_and_a_task():
    run = read_run(FORECAST_RUN)
    assert run.get("fingerprint", "val") and run.get("can_blend") is False
    assert run.read_truth("test").task == "regression" and run.quantiles == ()
    assert read_run(STORED / "format-1/runs/images-cnn").read_truth("val").task == "classification"


def test_record_migration_is_idempotent():
    record = migrate_record(json.loads((FORECAST_RUN / "result.json").read_text()), FORECAST_RUN)
    assert migrate_record(record, FORECAST_RUN) == record


def test_format_1_run_is_superseded_by_new_data_or_code():
    old = create_format_1_run("aaaaaaaa-bbbbbbbb", "v1", "2024-01-01", seed=1)
    for code, data, is_current in [
        ("aaaaaaaa-bbbbbbbb", "v1", True),
        ("aaaaaaaa-bbbbbbbb", "v2", False),
        ("aaaaaaaa-cccccccc", "v1", False),
        ("cccccccc-bbbbbbbb", "v1", False),
    ]:
        new = create_format_1_run(code, data, "2024-01-02", seed=2)
        assert select_current_runs([old, new]) == ([old, new] if is_current else [new])


def test_format_1_forecast_checkpoint_has_no_clipping_and_an_unknown_training_period():
    checkpoint = migrate_checkpoint(torch.load(FORECAST_RUN / "model.ckpt"))
    fitted = checkpoint["data"]["fitted"]
    assert checkpoint["format"] == FORMAT and np.isnan(fitted["series"]["last"]).all()
    assert (fitted["columns"]["visits"]["low"], fitted["columns"]["visits"]["high"]) == (-np.inf, np.inf)


def test_resuming_format_1_compares_only_keys_with_the_same_meaning():
    identity = {"seed": 1, "loss._target_": None, "scheduler._target_": None, "data.split": "date"}
    assert list_comparable_keys({"seed": 1, "loss.name": "mse", "scheduler._target_": "a"}, identity) == ["seed"]
    assert list_comparable_keys({"seed": 1, "removed": 0}, identity) == ["seed", "removed", *list(identity)[1:]]
