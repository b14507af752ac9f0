"""A cohort member gets the result that the same job gets under the standard Lightning Trainer."""

import json
from dataclasses import replace

import pytest
import torch
from synthetic_data import DATA_WRITERS, read_weights, write_arrays

from seedbed.data.base import Data
from seedbed.run import train_model
from seedbed.sweep import plan, work
from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.executors.cohort import CohortExecutor
from seedbed.sweep.executors.lightning import LightningExecutor
from seedbed.sweep.executors.support import is_stackable
from seedbed.tasks.base import Task
from seedbed.training import builders
from seedbed.training.datamodules import clear_data_cache
from seedbed.training.history import StepBuffer
from seedbed.training.refit import FitRequest
from seedbed.utils.process import prepare_process

COMMON_OVERRIDES = (
    "trainer.precision=64-true trainer.max_epochs=5 trainer.gradient_clip_val=0.5 callbacks.early_stopping.patience=1"
)


@pytest.fixture(autouse=True)
def prepare_worker(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    prepare_process()
    clear_data_cache()


@pytest.fixture
def strict_mode(monkeypatch):
    monkeypatch.setenv(work.STRICT_MODE_VARIABLE, "1")


def fit_cohort(jobs, checkpoint_path, progress=lambda fraction: None):
    return CohortExecutor().fit([FitRequest(job) for job in jobs], progress, checkpoint_path)


def assert_same_fit(actual, expected, tolerance=1e-7):
    assert (actual.best_epoch, actual.diverged) == (expected.best_epoch, expected.diverged)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(actual.curves, expected.curves, rtol=1e-5, atol=1e-6)  # Lightning logs in float32


@pytest.mark.parametrize(
    "data, overrides, is_vectorized",
    [
        ("arrays", "model=linear optimizer=sgd scheduler=cosine optimizer.lr=0.01,0.3", True),
        ("arrays", "model=mlp model.width=16 model.norm=batch optimizer=adam scheduler=constant optimizer.weight_decay=0,0.1", True),
        ("arrays", "model=mlp model.width=16 model.norm=layer optimizer=adamw scheduler=onecycle optimizer.lr=0.003,0.1", True),
        ("arrays", "model=mlp model.width=16 optimizer=rmsprop scheduler=step scheduler.step_size=2 model.dropout=0,0.4", True),
        ("timeseries", "model=mlp model.width=16 data.horizon=2 data.future=[promo] data.batch_size=64 loss=huber", True),
        ("images", "model=mlp model.width=16 data.batch_size=16 loss.label_smoothing=0.1 loss.class_weights=[1,2,3]", True),
        ("images", "model=cnn model.channels=[4,8] data.batch_size=16 data.flip=true data.shift=1 data.erase=0.5 scheduler=onecycle", False),
        ("images", "model=resnet model.channels=[4,8] model.dropout=0.2 data.batch_size=16 optimizer=sgd", False),
        ("arrays", "model=cnn optimizer=rmsprop scheduler=cosine", False),
        ("arrays", "model=rnn model.dropout=0.2 optimizer.lr=0.1", False),
        ("text", "model=lstm model.dropout=0.2 data.batch_size=32 optimizer=adamw", False),
        ("run_to_failure", "model=gru model.depth=2 model.dropout=0.2 data.batch_size=128", False),
        ("arrays", "model=tcn scheduler=step scheduler.step_size=2", False),
        ("arrays", "model=transformer optimizer=sgd scheduler=onecycle", False),
    ],
)  # fmt: skip
def test_member_matches_lightning_executor(tmp_path, data, overrides, is_vectorized):
    data_overrides = DATA_WRITERS[data](tmp_path).replace("data.batch_size=16", "data.batch_size=32")
    seeds = "seed=0,1" if is_vectorized else "seed=1"
    jobs = compose_sweep(f"{data_overrides} {COMMON_OVERRIDES} {overrides} {seeds}".split(), tmp_path)
    components = builders.build_components(jobs[0])
    assert CohortExecutor().get_unsupported_reason(components) is None and is_stackable(components) == is_vectorized
    members = fit_cohort(jobs, tmp_path / "all.ckpt")
    for job, member in zip(jobs, members, strict=True):
        assert_same_fit(member, train_model(FitRequest(job)))
    if len(jobs) > 2:
        assert_same_fit(fit_cohort([jobs[2], jobs[1]], tmp_path / "two.ckpt")[0], members[2])


def test_members_stop_and_diverge_independently(tmp_path):
    overrides = f"{write_arrays(tmp_path)} {COMMON_OVERRIDES} model=mlp optimizer=sgd trainer.gradient_clip_val=null trainer.max_epochs=12"
    jobs = compose_sweep([*overrides.split(), "optimizer.lr=1e9,0.1,0.001"], tmp_path)
    diverged, stopped, complete = fit_cohort(jobs, tmp_path / "all.ckpt")
    assert diverged.diverged and 1 < len(stopped.curves["lr"]) < len(complete.curves["lr"]) == 12
    assert_same_fit(stopped, train_model(FitRequest(jobs[1])))
    assert_same_fit(complete, train_model(FitRequest(jobs[2])))


@pytest.mark.parametrize("model, seeds", [("mlp model.width=16 model.norm=batch", "1,2,3"), ("gru", "1")])
def test_resumed_cohort_is_bit_identical(tmp_path, monkeypatch, model, seeds):
    monkeypatch.setattr("seedbed.sweep.executors.cohort.CHECKPOINT_TIME_FRACTION", float("inf"))
    overrides = f"{write_arrays(tmp_path, count=60)} model={model} seed={seeds} scheduler=onecycle trainer.max_epochs=5"
    jobs, fractions = compose_sweep(overrides.split(), tmp_path), []

    def fail_in_fourth_epoch(fraction):
        if fraction > 0.65:
            raise OSError("No space left on device")

    with pytest.raises(OSError):
        fit_cohort(jobs, tmp_path / "interrupted.ckpt", fail_in_fourth_epoch)
    resumed = fit_cohort(jobs, tmp_path / "interrupted.ckpt", fractions.append)
    assert min(fractions) > 0.6
    for actual, expected in zip(resumed, fit_cohort(jobs, tmp_path / "uninterrupted.ckpt"), strict=True):
        assert_same_fit(actual, expected, tolerance=0)


def run_work_items(overrides, directory):
    """Train a sweep in this process. Return its jobs, and the messages of the planner and of the workers."""
    overrides = f"{write_arrays(directory.parent)} model=mlp model.width=9 trainer.precision=64-true trainer.max_epochs=2 baselines=false logger=none {overrides}"
    jobs, groups = plan.group_compatible_jobs(compose_sweep(overrides.split(), directory))
    messages = [reason for group in groups for reason in group.unsupported_reasons.values()]
    for item in plan.plan_work_items(groups, directory / ".cohorts", 1, 2**30):
        work.train_jobs(item, work.StatusWriter(item))
        messages += item.read_status()["notes"]
    return jobs, messages


def read_result(job):
    return json.loads((job.run_directory / "result.json").read_text())


def compare_with_lightning(overrides, tmp_path, monkeypatch):
    """Assert that a sweep gives the weights of the Lightning executor. Return its executors and its messages."""
    jobs, messages = run_work_items(f"{overrides} seed=1,2", tmp_path / "sweep")
    monkeypatch.setattr(work, "EXECUTORS", [LightningExecutor()])
    (reference,), _ = run_work_items(f"{overrides} seed=2", tmp_path / "reference")
    torch.testing.assert_close(read_weights(jobs[1].run_directory), read_weights(reference.run_directory))
    assert read_result(jobs[1])["metrics"]["test"] == pytest.approx(read_result(reference)["metrics"]["test"])
    assert read_result(reference)["executor"] == "lightning"
    return {read_result(job)["executor"] for job in jobs}, messages


@pytest.mark.parametrize(
    "overrides",
    [
        "model._target_=external_code.Gated",
        "refit=true scheduler=onecycle",
        "task._target_=external_code.PenalizedTask",
        "task._target_=external_code.LoggingTask",
        "model._target_=external_code.UndeclaredSubclass",
    ],
)
def test_supported_user_code_runs_without_fallback(tmp_path, monkeypatch, strict_mode, overrides):
    assert compare_with_lightning(overrides, tmp_path, monkeypatch) == ({"cohort"}, [])


@pytest.mark.parametrize(
    "overrides, executor, message",
    [
        ("model._target_=external_code.FunctionalDropout", "cohort", "Falling back to one job at a time"),
        ("model._target_=external_code.DataDependentBranch", "cohort", "Falling back to one job at a time"),
        ("model._target_=external_code.StepCounter", "cohort", "Falling back to one job at a time"),
        ("task._target_=external_code.ClampingTask", "lightning", "ClampingTask.on_train_batch_end"),
        ("+callbacks.custom._target_=external_code.ShrinkCallback", "lightning", "the callback custom"),
        ("trainer.accumulate_grad_batches=2", "lightning", "trainer.accumulate_grad_batches=2"),
    ],
)
def test_unsupported_user_code_falls_back(tmp_path, monkeypatch, overrides, executor, message):
    executors, (actual_message,) = compare_with_lightning(overrides, tmp_path, monkeypatch)
    assert executors == {executor} and actual_message.startswith(message)


def test_edited_training_step_is_used(tmp_path, monkeypatch, strict_mode):
    def training_step(self, batch, batch_idx):
        return self.loss(self(batch), batch) + (self.global_step > 8) * self(batch).square().mean()

    monkeypatch.setattr(Task, "training_step", training_step)
    assert compare_with_lightning("", tmp_path, monkeypatch) == ({"cohort"}, [])


def test_parity_check_detects_edited_loader(tmp_path, monkeypatch):
    def create_reversed_loader(self, create_loader=Data.train_dataloader):
        loader = create_loader(self)
        return replace(loader, get_order=lambda: loader.get_order().flip(0))

    monkeypatch.setattr(Data, "train_dataloader", create_reversed_loader)
    executors, messages = compare_with_lightning("model.width=10", tmp_path, monkeypatch)
    assert executors == {"lightning"}
    assert messages[-1].startswith("Falling back to the standard Lightning Trainer: the first steps differ")


def test_parity_check_detects_edited_run_script(tmp_path, monkeypatch):
    monkeypatch.setattr("seedbed.run.seed_everything", lambda seed, **options: torch.manual_seed(seed + 100))
    (job,), (message,) = run_work_items("model.width=11", tmp_path / "sweep")
    assert read_result(job)["executor"] == "lightning" and "the first steps differ" in message


@pytest.mark.parametrize("overrides", ["trainer.accumulate_grad_batches=2", "scheduler=constant scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"])  # fmt: skip
def test_strict_mode_fails_a_job_that_would_fall_back(tmp_path, strict_mode, overrides):
    (job,), _ = run_work_items(overrides, tmp_path / "sweep")
    assert not (job.run_directory / "result.json").exists()
    assert f"{work.STRICT_MODE_VARIABLE}=1 forbids a fallback" in (job.run_directory / "error.txt").read_text()


def test_cohort_builds_each_fit_once_and_skips_refits_of_diverged_jobs(tmp_path, monkeypatch, strict_mode):
    built = []

    def build_components(job, train_splits):
        built.append((job.config["optimizer"]["lr"], train_splits))
        return builders.build_components(job, train_splits)

    monkeypatch.setattr("seedbed.sweep.executors.cohort.build_components", build_components)
    jobs, _ = run_work_items("optimizer=sgd optimizer.lr=0.01,1e30 refit=true", tmp_path / "sweep")
    assert [read_result(job)["status"] for job in jobs] == ["finished", "diverged"]
    assert sorted(built) == [(0.01, ("train",)), (0.01, ("train", "val")), (1e30, ("train",))]


def test_step_buffer_returns_all_rows_in_order():
    steps, chunks = StepBuffer(), torch.arange(200.0).view(100, 2).split([3, 1, 40, 2, 54])
    for count in (5, 2):
        for rows in chunks[:count]:
            steps.add(output=rows, absent=None)
        columns = steps.take()
        assert list(columns) == ["output"] and torch.equal(columns["output"], torch.cat(chunks[:count]))
    assert steps.take() == {}
