"""Single runs through the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from synthetic_data import read_weights, write_arrays
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data


def has_identical_weights(first, second):
    return synthetic_data.convert_to_lists(read_weights(first)) == synthetic_data.convert_to_lists(read_weights(second))


def test_main_job_from_command_line(spawn, tmp_path):
    process = spawn("model=cnn data=fashion trainer.max_epochs=3 hydra.run.dir=run")
    text = process.communicate()[0]
    assert process.returncode == 0, text
    assert not any(word in text.lower() for word in ("warn", "tip", "gpu available", "traceback"))
    assert (
        "A significance test needs more than one seed" in text
        and "-m model=cnn data=fashion trainer.max_epochs=3 seed=1,2,3,4,5" in text
    )

    result, table = (
        json.loads((tmp_path / "run/result.json").read_text()),
        pd.read_csv(tmp_path / "run/predictions.csv"),
    )
    assert (result["format"], result["sizes"]) == (2, {"train": 8000, "val": 1000, "test": 1000})
    assert result["executor"] == "lightning"
    assert result["metrics"]["test"]["accuracy"] == (table.observed == table.predicted).mean() > 0.82
    assert result["baselines"]["majority"]["test"]["accuracy"] == 0.1 and "Sandal" in set(table.predicted)
    assert (
        result["baselines"]["patch_ridge"]["test"]["accuracy"]
        > result["baselines"]["logistic"]["test"]["accuracy"]
        > 0.81
    )
    assert (tmp_path / "run/.hydra/config.yaml").exists()

    events = EventAccumulator(str(tmp_path / "run")).Reload()
    for tag in ("train/loss", "train/accuracy", "val/loss", "val/accuracy", "lr", "grad_norm"):
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(result["history"][tag])
    (content,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["model"].string_value == "cnn"


def test_weights_depend_only_on_seed(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=mlp"
    first, repeated, other = (train(f"{job} seed={seed}") for seed in (0, 0, 1))
    assert has_identical_weights(first.directory, repeated.directory) and not has_identical_weights(
        first.directory, other.directory
    )
    sweep = train(f"-m {job} hydra/launcher=basic seed=3,0")
    assert has_identical_weights(first.directory, next(iter(sweep.runs.values())))
    assert (sweep.directory / "report.html").exists()


def test_best_epoch_is_tested_and_training_stops_early(train, tmp_path):
    noisy = write_arrays(tmp_path, y=np.random.default_rng(1).normal(size=150))
    job = f"{noisy} model=mlp optimizer.lr=0.003 callbacks.early_stopping.patience=3"
    result = train(f"{job} trainer.max_epochs=50").result
    curve = result["history"]["val/rmse"]
    assert result["kept_epoch"] == np.argmin(curve) + 1 == result["epochs"] - 3
    assert result["metrics"]["val"]["rmse"] == pytest.approx(min(curve))
    assert (
        result["metrics"]["test"] == train(f"{job} trainer.max_epochs={result['kept_epoch']}").result["metrics"]["test"]
    )


def test_gradient_norm_precedes_clipping_and_lr_follows_scheduler(train, tmp_path):
    run = train(
        f"{write_arrays(tmp_path)} model=mlp trainer.gradient_clip_val=1e-4 scheduler=step scheduler.step_size=1"
    )
    assert min(run.result["history"]["grad_norm"]) > 0.1 and run.result["history"]["lr"] == [1e-3, 5e-4]


def test_refit_changes_test_score_but_not_validation_score(train, tmp_path):
    job = f"{synthetic_data.write_timeseries(tmp_path)} model=mlp model.width=16 baselines=true"
    reference, refit = train(job).result, train(f"{job} refit=true").result
    for before, after in (
        (reference["metrics"], refit["metrics"]),
        (reference["baselines"]["ridge"], refit["baselines"]["ridge"]),
    ):
        assert before["val"] == after["val"] and before["test"] != after["test"]


def test_resumed_run_is_bit_identical(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=mlp scheduler=onecycle trainer.max_epochs=5 +callbacks.custom._target_=external_code.InterruptCallback"
    uninterrupted = train(job)
    Path("interrupt").touch()
    interrupted = train(job)
    assert interrupted.status == 130 and f"hydra.run.dir={interrupted.directory}" in interrupted.text
    relocated = train(f"{job} ckpt_path={interrupted.directory}/checkpoints/last.ckpt")
    for resumed in (relocated, train(job, interrupted.directory)):
        assert (
            has_identical_weights(resumed.directory, uninterrupted.directory)
            and resumed.result["history"] == uninterrupted.result["history"]
        )


@pytest.mark.parametrize(
    "scheduler, messages",
    [
        ("cosine", {"data.split_seed=3": "data.split_seed = 0, not 3", "seed=2": "seed = 1, not 2", "optimizer.lr=0.5": "optimizer.lr = 0.001, not 0.5", "trainer.max_epochs=5": "scheduler.T_max = 2, not 5"}),
        ("onecycle", {"trainer.max_epochs=5": "trainer.max_epochs = 2, not 5"}),
    ],
)  # fmt: skip
def test_resuming_with_changed_config_raises_error(train, tmp_path, scheduler, messages):
    job = f"{write_arrays(tmp_path)} model=linear scheduler={scheduler} logger=none"
    checkpoint_path = train(job).directory / "checkpoints/last.ckpt"
    for override, message in messages.items():
        resumed = train(f"{job} {override} ckpt_path={checkpoint_path}")
        assert resumed.status == 1 and message in resumed.text


def test_early_stopped_run_resumes_with_higher_patience(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=linear callbacks.early_stopping.min_delta=9 callbacks.early_stopping.patience=1"
    extended_limits = "trainer.max_epochs=6 callbacks.early_stopping.patience=10"
    resumed = train(
        f"{job} {extended_limits} ckpt_path={train(f'{job} trainer.max_epochs=4').directory}/checkpoints/last.ckpt"
    )
    assert resumed.result["epochs"] == 6 and has_identical_weights(
        resumed.directory, train(f"{job} {extended_limits}").directory
    )


def test_default_cosine_schedule_for_images_resumes_for_more_epochs(train, tmp_path):
    job = f"{synthetic_data.write_images(tmp_path)} model=linear"
    first = train(job)
    longer = train(f"{job} trainer.max_epochs=4 ckpt_path={first.directory}/checkpoints/last.ckpt")
    assert first.result["history"]["lr"] == pytest.approx([1e-3, 5e-4])
    assert longer.result["history"]["lr"][3] == pytest.approx(1e-3 * (1 - 0.5**0.5) / 2)
    assert train(f"{write_arrays(tmp_path)} model=linear").result["history"]["lr"] == [1e-3, 1e-3]


def test_explicit_monitor_uses_direction_of_its_metric(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=linear data.metric=r2 trainer.max_epochs=4"
    assert train(f"{job} callbacks.model_checkpoint.monitor=val/r2").result["kept_epoch"] == 4


@pytest.mark.parametrize(
    "limit, validations", [("max_steps=3", 0), ("limit_val_batches=0", 0), ("check_val_every_n_epoch=2", 1)]
)
def test_trainer_limits(train, tmp_path, limit, validations):
    run = train(f"{write_arrays(tmp_path)} model=linear trainer.max_epochs=3 trainer.{limit}")
    assert run.status == 0 and len(run.result["history"].get("val/loss", ())) == validations


def test_incompatible_job_does_not_end_basic_sweep(train, tmp_path):
    sweep = train(f"-m {write_arrays(tmp_path)} hydra/launcher=basic model=resnet,linear")
    assert sweep.status == 1 and "model=resnet cannot run" in sweep.text and (sweep.directory / "report.html").exists()


def test_run_directory_of_another_run_is_not_overwritten(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=linear"
    first = train(job)
    before = {path: path.read_bytes() for path in first.directory.rglob("*") if path.is_file()}
    assert "Already finished" in train(job, first.directory).text
    rejected = train(f"{job} seed=2", first.directory)
    assert rejected.status == 1 and "holds a run with other settings" in rejected.text
    assert before == {path: path.read_bytes() for path in before}


def test_divergence_is_reported_without_scores(train, tmp_path):
    run = train(f"{write_arrays(tmp_path)} model=mlp optimizer=sgd optimizer.lr=1e6")
    assert (run.status, run.result["status"], run.result["metrics"]) == (
        1,
        "diverged",
        {},
    ) and "Diverged." in run.text


def test_task_without_zero_grad_is_no_better_than_naive(train, tmp_path):
    job = f"{synthetic_data.write_timeseries(tmp_path)} logger=none data.future=[promo] data.scaling=global data.shuffle=false data.val_size=0 data.batch_size=8 model=mlp baselines=true trainer.max_epochs=20"
    assert "no better than" not in train(job).text.lower()
    assert "no better than" in train(f"{job} task._target_=external_code.NoZeroGradTask").text.lower()


def test_run_without_test_reports_only_validation(train, tmp_path):
    run = train(f"{write_arrays(tmp_path)} model=mlp test=false baselines=true")
    assert set(run.result["metrics"]) == {"val"} and "validation RMSE" in run.text
    assert not (run.directory / "predictions.csv").exists()


def test_debug_presets(seedbed, tmp_path):
    job = f"train {write_arrays(tmp_path)} model=mlp model.dropout=0".split()
    fast, overfit, profiler = (
        seedbed(*job, f"debug={name}", f"hydra.run.dir={name}", directory=tmp_path / name)
        for name in ("fast", "overfit", "profiler")
    )
    assert fast.result["epochs"] == 1 and overfit.result["history"]["train/loss"][-1] < 0.01
    assert "training_step" in (profiler.directory / "fit-profile.txt").read_text()


def test_mixed_precision_with_clipping_and_weight_averaging(train, tmp_path):
    job = f"{write_arrays(tmp_path)} model=transformer trainer.precision=bf16-mixed trainer.gradient_clip_val=1"
    reference, averaged = train(job), train(f"{job} callbacks=averaging")
    assert reference.result["history"]["train/loss"] == averaged.result["history"]["train/loss"]
    assert averaged.result["metrics"]["val"]["rmse"] != reference.result["metrics"]["val"]["rmse"]
    assert averaged.result["metrics"]["val"]["rmse"] == pytest.approx(
        min(averaged.result["history"]["val/rmse"]), rel=0.01
    )


def test_ddp_writes_one_run_directory_and_counts_each_test_example_once(spawn, tmp_path):
    process = spawn(
        f"{write_arrays(tmp_path, count=141)} model=mlp trainer=ddp trainer.accelerator=cpu trainer.max_epochs=8"
    )
    text = process.communicate()[0]
    assert process.returncode == 0, text
    (run_directory,) = (tmp_path / "logs/runs").iterdir()
    result, table = (
        json.loads((run_directory / "result.json").read_text()),
        pd.read_csv(run_directory / "predictions.csv"),
    )
    assert len(table) == table.example.nunique() == result["sizes"]["test"] == 21
    assert result["epochs"] == 8 and result["metrics"]["test"]["r2"] > 0.3
    assert (
        torch.load(run_directory / "checkpoints/last.ckpt")["global_step"] == 8 * 3
    )  # 49 examples each, in batches of 16


@pytest.fixture(scope="module")
def image_overrides(tmp_path_factory):
    return synthetic_data.write_images(tmp_path_factory.mktemp("images"), count=10)


@pytest.mark.parametrize(
    "override, message",
    [
        ("model=mpl", "model=mpl is not a choice. Did you mean mlp? Choose from: cnn, gru,"),
        ("optimizer.lrr=1", "lrr is not a key of optimizer. Did you mean lr? Choose from: lr, weight_decay."),
        ("modle=mlp", "modle is not a key. Did you mean model?"),
        ("optimizer.lr=-1", "Invalid value optimizer.lr=-1: expected a number greater than 0."),
        ("model.dropout=1.5", "Invalid value model.dropout=1.5: expected a number less than 1."),
        ("data.batch_size=0", "expected a number greater than or equal to 1"),
        ("model.activation=rleu", "activation=rleu is not a choice. Choose from: relu, gelu"),
        ("model=gru", "hyperparameters: cnn, linear, mlp, resnet"),
        ("loss=mse", "The loss MSE is for regression, not classification"),
        ("trainer.precision=31", "trainer cannot be built"),
        ("seed=1,2", "Add -m"),
        ("data=timeseries", "needs data.path=... and data.time=... and data.target=..."),
        ("data.path=Zürich.csv", """Quote the value: 'data.path="Zürich.csv"'"""),
        ("data.path=nowhere", "data.path=nowhere does not exist"),
        ("model=mlp model.width=2000000", "Choose a smaller one"),
        ("model._target_=nowhere.Net", "nowhere.Net cannot be imported"),
        ("model=mlp model.norm=batch data.batch_size=1", "Batch norm cannot train on batches of size 1"),
        ("model=linear callbacks.early_stopping.monitor=val/acc", "set callbacks.early_stopping.mode to min or max"),
        (
            "model=linear callbacks.early_stopping.monitor=val/acc callbacks.early_stopping.mode=max",
            "`val/loss`, `val/accuracy`",
        ),
        ("trainer.max_time=5", "Invalid value trainer.max_time=5"),
        ("+learning_rate=0.1", "Unused config key learning_rate"),
        ("+probes.orders=true", "Unused config key probes.orders"),
        ("+scheduler.gamma=0.5", "scheduler.gamma is unused"),
        ("+loss.gamma=2", "unexpected keyword argument 'gamma'"),
        ("+callbacks.custom.patience=2", "callbacks.custom needs a _target_"),
        ("data=nyse model=mlp loss.label_smoothing=0.1", "label_smoothing"),
        ("task=quantile", "task=quantile does not suit this data"),
        ("metric=rmse", "metric=rmse does not suit task=classification"),
        ("metric=auroc data.metric=macro_f1", "disagree"),
        ("probes.order=true", "probes.order needs sequences"),
        ("data.fold=5", "must be below data.folds=5"),
        ("model=linear trainer.limit_train_batches=0.001", "increase the `limit_train_batches`"),
        ("ckpt_path=nowhere.ckpt", "nowhere.ckpt does not exist"),
    ],
)
def test_invalid_override_prints_one_error(train, image_overrides, override, message):
    run = train(override if override.startswith(("data=", "data.path=")) else f"{image_overrides} {override}")
    assert run.status == 1 and message in run.text and run.text.count("Error") == 1
