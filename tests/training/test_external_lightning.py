"""External LightningModules, DataModules and Datasets run unmodified."""

import json
from pathlib import Path

import external_lightning
import lightning as L
import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import seedbed as api

LOGGED = "metric=logged metric.key=val/acc metric.higher_is_better=true"


def format_overrides(model="LoggingModule", data="Blobs"):
    """Select the classes `model` and `data`. The configs `linear` and `none` have no keys but their _target_."""
    overrides = f"model=linear model._target_=external_lightning.{model}" if model else "model=mlp model.width=16"
    return f"{overrides} data=none" + (f" data._target_=external_lightning.{data}" if data else "")


def run_plain_script(model, data, seed, epochs=2):
    L.seed_everything(seed, workers=True, verbose=False)
    datamodule = data and getattr(external_lightning, data)()
    module = getattr(external_lightning, model)()
    quiet_arguments = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = L.Trainer(max_epochs=epochs, accelerator="cpu", **quiet_arguments)
    trainer.fit(module, datamodule=datamodule)
    return module.state_dict(), trainer.test(module, datamodule=datamodule, verbose=False)[0]


def read_report(sweep):
    return json.loads((sweep.directory / "report.json").read_text())


@pytest.mark.parametrize(
    "model, data",
    [
        ("LoggingModule", "Blobs"),
        ("ManualOptimizationModule", "Blobs"),
        ("LoggingModule", "Streaming"),
        ("ModuleWithLoaders", None),
    ],
)
def test_weights_match_plain_script(train, model, data):
    run = train(f"{format_overrides(model, data)} seed=7 trainer=cpu")
    weights, logged = run_plain_script(model, data, seed=7)
    torch.testing.assert_close(synthetic_data.read_weights(run.directory), dict(weights), rtol=0, atol=0)
    assert run.result["metrics"]["test"] == {"acc": logged["test/acc"]} and run.result["metric"] == "acc"
    assert "the last epoch is evaluated" in run.text
    torch.testing.assert_close(api.load(run.directory).module.state_dict(), weights, rtol=0, atol=0)


def test_sweep_matches_plain_script_and_compares_over_seeds(train):
    sweep = train(f"-m {format_overrides()} {LOGGED} +model.lr=0.03,1e-5 seed=1,2,3 callbacks=none trainer=cpu")
    (run_directory,) = [path for name, path in sweep.runs.items() if "0.03" in name and name.endswith("seed=2")]
    torch.testing.assert_close(
        synthetic_data.read_weights(run_directory),
        dict(run_plain_script("LoggingModule", "Blobs", seed=2)[0]),
        rtol=0,
        atol=0,
    )
    assert "val/acc" in EventAccumulator(str(run_directory)).Reload().Tags()["scalars"]
    assert [(c["a"], c["verdict"]) for c in read_report(sweep)["comparisons"]] == [("model.lr=0.03", "better")]
    assert "seeds only" in sweep.text


@pytest.mark.parametrize("direction, find_best", [("true", np.argmax), ("false", np.argmin)])
def test_logged_metric_selects_best_epoch(train, direction, find_best):
    result = train(f"{format_overrides()} {LOGGED} metric.higher_is_better={direction} trainer.max_epochs=5").result
    curve = result["history"]["val/acc"]
    assert result["kept_epoch"] == find_best(curve) + 1 and result["metrics"]["val"]["acc"] == curve[find_best(curve)]


def test_configured_monitor_becomes_the_metric(train):
    monitors = [
        f"callbacks.{name}.{key}"
        for name in ("model_checkpoint", "early_stopping")
        for key in ("monitor=val/hits", "mode=max")
    ]
    result = train(f"{format_overrides()} +model.name=hits {' '.join(monitors)}").result
    assert (result["metric"], result["metric_definition"]["higher_is_better"]) == ("hits", True)


def test_logged_value_without_direction_is_not_ranked(train):
    sweep = train(f"-m {format_overrides()} +model.name=hits seed=1,2 trainer.max_epochs=1 logger=none")
    assert sweep.status == 0 and read_report(sweep)["comparisons"] == [] and "metric=logged" in sweep.text


def test_returned_predictions_are_scored_and_stored(train):
    run = train(f"{format_overrides('PredictingModule')} {LOGGED}")
    table, scores = pd.read_csv(run.directory / "predictions.csv"), run.result["metrics"]["test"]
    assert len(table) == 50 and scores["acc"] == pytest.approx((table.observed == table.predicted).mean())
    assert run.result["metric_definition"]["same_as"] == "accuracy"
    assert run.result["metrics"]["val"]["accuracy"] == pytest.approx(run.result["metrics"]["val"]["acc"])


def test_metric_of_returned_predictions_selects_best_epoch(train):
    result = train(f"{format_overrides('ValidationPredictingModule')} metric=macro_f1 trainer.max_epochs=4").result
    curve = result["history"]["val/macro_f1"]
    assert result["kept_epoch"] == np.argmax(curve) + 1
    assert result["metrics"]["val"]["macro_f1"] == pytest.approx(max(curve))
    assert "Evaluating the last epoch" in train(f"{format_overrides('PredictingModule')} metric=macro_f1").text


def test_resumed_run_is_bit_identical(train):
    job = f"{format_overrides()} {LOGGED} callbacks=none trainer.max_epochs=4 +callbacks.custom._target_=external_code.InterruptCallback"
    uninterrupted = train(job)
    Path("interrupt").touch()
    interrupted = train(job)
    assert interrupted.status == 130 and train(job, interrupted.directory).status == 0
    torch.testing.assert_close(
        synthetic_data.read_weights(interrupted.directory),
        synthetic_data.read_weights(uninterrupted.directory),
        rtol=0,
        atol=0,
    )


def test_external_data_keys_have_no_special_meaning(train):
    """`fold` is an ordinary key, a dict arrives as a DictConfig, and the batch size does not change the test set."""
    sweep = train(
        f"-m {format_overrides()} +data.options.noise=1 +data.fold=0,1 +data.batch_size=16,32 seed=1 trainer.max_epochs=1 logger=none"
    )
    assert sorted(len(leaderboard["groups"]) for leaderboard in read_report(sweep)["boards"]) == [2, 2]


def test_key_interpolated_from_seed_keeps_one_configuration(train):
    sweep = train(
        f"-m {format_overrides()} +data.options.noise=${{seed}} +model.name=acc seed=1,2 trainer.max_epochs=1 logger=none"
    )
    assert [group["n"] for group in read_report(sweep)["groups"]] == [2]


@pytest.mark.parametrize("data", ["Blobs", "Streaming"])
def test_task_on_external_datamodule(train, data):
    run = train(f"{format_overrides(None, data)} optimizer.lr=0.03 baselines=true loss.class_weights=balanced")
    assert run.result["task"] == "classification" and run.result["labels"] == ["0", "1", "2"]
    assert (
        run.result["metrics"]["test"]["accuracy"] > 0.65 > 0.5 > run.result["baselines"]["majority"]["test"]["accuracy"]
    )
    assert run.result["metrics"]["val"]["accuracy"] == pytest.approx(max(run.result["history"]["val/accuracy"]))


@pytest.mark.parametrize("data", ["data=none data._target_=", "data=dataset data.batch_size=16 data.dataset._target_="])
def test_task_on_plain_dataset(train, data):
    run = train(
        f"model=linear {data}external_lightning.Float64Dataset optimizer.lr=0.2 trainer.max_epochs=15 baselines=true"
    )
    assert run.result["sizes"] == {"train": 84, "val": 18, "test": 18} and run.result["metrics"]["test"]["r2"] > 0.9
    assert len(pd.read_csv(run.directory / "predictions.csv")) == 2 * 18


def test_external_module_on_builtin_data_has_baselines_and_predicts(train, tmp_path):
    run = train(
        f"{synthetic_data.write_arrays(tmp_path)} model=linear model._target_=external_lightning.SpecModule trainer.max_epochs=9 baselines=true"
    )
    assert run.result["metrics"]["test"]["r2"] > 0.95 and "ridge" in run.result["baselines"]
    stored = pd.read_csv(run.directory / "predictions.csv")
    repeated = api.load(run.directory).predict("arrays.npz").predicted[stored.example]
    np.testing.assert_allclose(repeated, stored.predicted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "overrides, message",
    [
        (
            f"{format_overrides()} optimizer.lr=0.1",
            "LoggingModule has its own loss and optimizers, so optimizer.lr=0.1 would be ignored",
        ),
        (f"{format_overrides()} loss=mae", "so loss=mae would be ignored"),
        (f"{format_overrides()} refit=true", "refit=True requires one of seedbed's DataModules"),
        (
            f"{format_overrides()} task._target_=external_code.PenalizedTask",
            "those of task._target_=external_code.PenalizedTask would be ignored",
        ),
        (f"{format_overrides()} +model.width=3", "unexpected keyword argument 'width'"),
        (
            f"{format_overrides()} {LOGGED} metric.key=val/f1",
            "metric.key=val/f1 is not logged in validation. The model logs: val/acc",
        ),
        (f"{format_overrides()} metric=macro_f1", "macro_f1 needs test_step to return"),
        (format_overrides("SpecModule"), "takes `spec`, which requires seedbed's data"),
        (format_overrides(None, "Triples"), "take batches of two tensors"),
        (format_overrides(None, None), "data=none suits only a LightningModule"),
        (format_overrides("LoggingModule", None), "has no train_dataloader"),
        (
            format_overrides("LoggingModule", "create_blobs") + " +data.count=1 +data.seed=1",
            "must return a lightning.LightningDataModule or a torch Dataset",
        ),
    ],
)
def test_invalid_combination_prints_one_error(train, overrides, message):
    run = train(overrides)
    assert run.status == 1 and message in run.text and run.text.count("Error") == 1, run.text


def test_module_can_interpolate_optimizer_group(train):
    assert (
        train(f"{format_overrides()} +model.lr=${{optimizer.lr}} optimizer.lr=0.02").result["settings"]["model.lr"]
        == 0.02
    )


def test_code_that_imports_pytorch_lightning(train):
    source = Path(external_lightning.__file__).read_text()
    Path("legacy_imports.py").write_text(source.replace("import lightning as L", "import pytorch_lightning as L"))
    run = train(
        f"{format_overrides().replace('external_lightning', 'legacy_imports')} +callbacks.custom._target_=pytorch_lightning.callbacks.Timer"
    )
    torch.testing.assert_close(
        synthetic_data.read_weights(run.directory),
        synthetic_data.read_weights(train(format_overrides()).directory),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("data", ["RandomValidationSplit", "RandomSplits"])
@pytest.mark.parametrize("model", ["LoggingModule", "PredictingModule"])
def test_seed_dependent_splits_give_one_entry_per_configuration(train, model, data):
    sweep = train(
        f"-m {format_overrides(model, data)} {LOGGED} +model.lr=0.03,1e-5 seed=1,2,3 trainer.max_epochs=4 logger=none"
    )
    assert sweep.status == 0 and [group["n"] for group in read_report(sweep)["groups"]] == [3, 3], sweep.text
    assert [(c["a"], c["verdict"]) for c in read_report(sweep)["comparisons"]] == [("model.lr=0.03", "better")], (
        sweep.text
    )


@pytest.mark.parametrize("model", ["LazyModule", "SetupBuiltModule"])
def test_deferred_layers_are_tested_and_loaded_with_trained_weights(train, model):
    run = train(f"{format_overrides(model)} trainer.max_epochs=5")
    assert run.result["metrics"]["test"]["acc"] > 0.7 and run.result["parameters"] == 67
    torch.testing.assert_close(
        dict(api.load(run.directory).module.state_dict()), synthetic_data.read_weights(run.directory)
    )


def test_checkpoint_callback_of_module_selects_best_epoch(train):
    result = train(f"{format_overrides('ModuleWithCallbacks')} trainer.max_epochs=4").result
    curve = result["history"]["val/acc"]
    assert result["kept_epoch"] == np.argmin(curve) + 1 < 4 and result["metrics"]["val"]["acc"] == min(curve)


@pytest.mark.parametrize("model", ["PredictingModule", None])
def test_external_datamodule_cannot_read_new_inputs(train, seedbed, tmp_path, model):
    synthetic_data.write_arrays(tmp_path)
    run = train(format_overrides(model))
    for command in ("predict", "evaluate"):
        rejected = seedbed(command, run.directory, "arrays.npz")
        assert rejected.status == 1 and "through your own DataModule" in rejected.text
