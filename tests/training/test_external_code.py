"""User-defined networks, Data subclasses and hooks run unmodified under seedbed's tasks."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from synthetic_data import read_weights, write_arrays
from torch import nn

import seedbed as api
from seedbed.sweep.compose import compose_sweep
from seedbed.training.builders import build_components


def format_model_overrides(name):
    return f"model=linear model._target_=external_code.{name}"


def test_user_layers_are_not_replaced(tmp_path):
    network = build_components(
        compose_sweep(f"{synthetic_data.write_images(tmp_path)} {format_model_overrides('ViewingConvNet')}".split())[0]
    ).module.network.model
    assert [type(layer) for layer in network.children()] == [nn.Conv2d, nn.Linear]


@pytest.mark.parametrize(
    "data, name",
    [
        ("images", "ViewingConvNet"),
        ("arrays", "EagerWeightsModel"),
        ("arrays", "ComplexModel"),
        ("arrays", "build_linear_model"),
        ("arrays", "build_lazy_model"),
    ],
)
def test_plain_models_train_and_predict(train, tmp_path, data, name):
    run = train(f"{synthetic_data.DATA_WRITERS[data](tmp_path)} {format_model_overrides(name)}")
    assert run.status == 0, run.text
    assert len(api.load(run.directory).predict(run.result["settings"]["data.path"])) == sum(
        run.result["sizes"].values()
    )


def test_module_without_spec_takes_sizes_from_config(train, tmp_path):
    linear = "model=linear model._target_=torch.nn.Linear +model.in_features=6 +model.out_features=1"
    assert train(f"{write_arrays(tmp_path, (6,))} {linear}").result["parameters"] == 7


def test_activation_checkpointing_gives_same_weights(train, tmp_path):
    runs = [
        train(f"{write_arrays(tmp_path)} {format_model_overrides('CheckpointedModel')} +model.recompute={flag}")
        for flag in ("true", "false")
    ]
    torch.testing.assert_close(*(read_weights(run.directory) for run in runs))


def test_configurations_with_different_structures_match_single_runs(train, tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDBED_STRICT_EXECUTOR", "1")
    job = f"{write_arrays(tmp_path)} model=mlp model._target_=external_code.OptionalDropout trainer.precision=64-true logger=none"
    sweep = train(f"-m {job} model.dropout=0,0.8 optimizer.lr=0.001,0.01 hydra.launcher.workers=1")
    assert sweep.status == 0, sweep.text
    run_directories = {
        (settings["model.dropout"], settings["optimizer.lr"]): path
        for path in sweep.runs.values()
        for settings in [synthetic_data.read_settings(path)]
    }
    for dropout in (0, 0.8):
        expected = read_weights(train(f"{job} model.dropout={dropout}").directory)
        torch.testing.assert_close(read_weights(run_directories[dropout, 0.001]), expected)


@pytest.mark.parametrize(
    "override",
    [
        "data._target_=external_code.ShiftedData",
        "data._target_=external_code.HookedData",
        "task._target_=external_code.HookedTask",
    ],
)
def test_training_validation_test_and_predict_see_the_same_batches(train, tmp_path, override):
    run = train(f"{write_arrays(tmp_path)} model=linear optimizer.lr=0.03 trainer.max_epochs=8 {override}")
    scores = run.result["metrics"]
    assert min(scores["val"]["r2"], scores["test"]["r2"]) > 0.95
    assert scores["val"]["rmse"] == pytest.approx(min(run.result["history"]["val/rmse"]), rel=1e-5)
    stored = pd.read_csv(run.directory / "predictions.csv")
    repeated = api.load(run.directory).predict("arrays.npz").predicted[stored.example]
    np.testing.assert_allclose(repeated, stored.predicted, rtol=1e-4, atol=1e-6)


def test_baseline_cache_depends_on_user_defined_key(train):
    job = "data=arrays data.path=none data._target_=external_code.DriftingData model=linear baselines=true"
    scores = [
        train(f"{job} +data.drift={drift}").result["baselines"]["logistic"]["test"]["accuracy"] for drift in (0, 5)
    ]
    assert scores[0] < 0.75 and scores[1] == 1


def test_core_does_not_import_outer_layers():
    package = Path(api.__file__).parent
    paths = [path for name in ("data", "models", "tasks", "training") for path in (package / name).rglob("*.py")]
    imports = {
        (path.name, f"{getattr(node, 'module', '')}.{alias.name}".strip("."))
        for path in [package / "run.py", *paths]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert ("run.py", "lightning.seed_everything") in imports
    assert [pair for pair in imports if pair[1].startswith(("seedbed.sweep", "seedbed.report", "seedbed.cli"))] == []


def test_training_from_python(seedbed, tmp_path):
    job = [*write_arrays(tmp_path).split(), "model=linear", "baselines=false", "trainer.max_epochs=1"]
    single, sweep = api.train(*job), api.train(*job, "seed=1,2")
    assert single.report is None and (single.folder / "model.ckpt").exists()
    assert [run["seed"] for run in sweep.runs] == [1, 2] and sweep.report["groups"][0]["n"] == 2
    assert sweep.runs[0]["metrics"]["test"] == pytest.approx(single.runs[0]["metrics"]["test"], rel=1e-4)
