"""Every executor sends the same values to the loggers, in one tracker run per job."""

import json
import pickle
import sys

import pandas as pd
import pytest
from synthetic_data import write_arrays

from seedbed.run import train_model
from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.executors.cohort import CohortExecutor
from seedbed.tasks.regression import Regression
from seedbed.training.artifacts.run_directory import prepare_run_directory
from seedbed.training.builders import build_components
from seedbed.training.loggers import build_loggers
from seedbed.training.refit import FitRequest


def patch_training_step(monkeypatch):
    """Patch the class itself, which keeps the task stackable."""
    original = Regression.training_step

    def training_step(self, batch, batch_idx):
        step_output = original(self, batch, batch_idx)
        self.log("each_step", step_output["loss"])
        self.log("both", step_output["output"].abs().mean(), on_epoch=True, batch_size=len(batch["x"]))
        self.log_dict({"epoch_only": float(self.current_epoch)}, on_step=False, on_epoch=True, batch_size=1)
        self.log("private", 1.0, logger=False)
        return step_output

    monkeypatch.setattr(Regression, "training_step", training_step)


def read_csv_log(run_directory):
    table = pd.read_csv(next(run_directory.glob("csv/*/metrics.csv"))).drop(columns="epoch")
    return table.melt("step").dropna().sort_values(["variable", "step", "value"], ignore_index=True)


@pytest.mark.parametrize("seeds", ["1,2", "2"], ids=["vectorized", "single"])
def test_cohort_logs_same_values_as_lightning(tmp_path, monkeypatch, seeds):
    patch_training_step(monkeypatch)
    job = f"{write_arrays(tmp_path)} model=mlp logger=csv trainer.max_epochs=2 trainer.log_every_n_steps=3 trainer.precision=64-true"
    members = compose_sweep(f"{job} seed={seeds}".split(), tmp_path / "cohort")
    requests = [FitRequest(member, build_loggers(member)) for member in members]
    CohortExecutor().fit(requests, lambda fraction: None, tmp_path / "all.ckpt")
    requests[-1].loggers[0].save()
    (reference,) = compose_sweep(f"{job} seed=2".split(), tmp_path / "reference")
    train_model(FitRequest(reference, build_loggers(reference)))

    expected = read_csv_log(reference.run_directory)
    assert {"each_step", "both_step", "both_epoch", "epoch_only"} <= set(expected.variable)
    pd.testing.assert_frame_equal(read_csv_log(members[-1].run_directory), expected, rtol=1e-5)


def read_wandb_records(run_directory):
    """Return the records of the offline run in `run_directory`, as `wandb sync` reads them."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = run_directory.glob("wandb/offline-run-*/*.wandb")
    content, position, fragments, records = path.read_bytes(), 7, b"", []  # LevelDB's log format, after a header
    while position + 7 <= len(content):
        if (block_remainder := -position % 2**15) < 7:
            position += block_remainder
        size, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        fragments += content[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # a full record, or its last fragment
            records.append(Record.FromString(fragments))
            fragments = b""
    return records


def test_wandb_gets_one_named_run_per_job(train, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    pytest.importorskip("wandb", reason="needs the wandb extra")
    # One worker trains a cohort of two, and then two jobs under the standard Trainer.
    sweep = train(
        f"-m {write_arrays(tmp_path)} model=mlp seed=1,2 trainer.accumulate_grad_batches=1,2 logger=wandb "
        "logger.wandb.offline=true hydra.launcher.workers=1"
    )
    assert sweep.status == 0 and sweep.text.count("cohorts do not support trainer.accumulate_grad_batches=2") == 1
    names = set()
    for run_directory in sweep.runs.values():
        result, records = json.loads((run_directory / "result.json").read_text()), read_wandb_records(run_directory)
        run = next(record.run for record in records if record.HasField("run"))
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert result["executor"] == (
            "cohort" if result["settings"]["trainer.accumulate_grad_batches"] == 1 else "lightning"
        )
        names.add(run.display_name)
        assert run.run_group == sweep.directory.name and f"seed={result['seed']}" in run.display_name
        assert config["seed"] == result["seed"] and result["settings"].items() <= config.items()
        items = [item for record in records for item in record.history.item]
        losses = [float(item.value_json) for item in items if "train/loss" in (item.key, *item.nested_key)]
        assert losses == pytest.approx(result["history"]["train/loss"])
        assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]
    assert len(names) == 4


def test_workers_share_new_mlflow_store_and_retried_job_keeps_its_run(train, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    mlflow = pytest.importorskip("mlflow", reason="needs the mlflow extra")
    job = f"-m {write_arrays(tmp_path)} model=mlp model._target_=external_code.Breaks model.depth=1,2 seed=1,2 logger=mlflow hydra.launcher.workers=2"
    (tmp_path / "broken-raise").mkdir()
    first = train(job)
    assert first.status == 1 and len(first.runs) == 2, first.text
    (tmp_path / "broken-raise").rmdir()
    sweep = train(job, first.directory)
    assert sweep.status == 0 and "Falling back" not in sweep.text

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path.as_posix()}/logs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("seedbed").experiment_id])
    assert sorted(run.data.tags["folder"] for run in runs) == sorted(map(str, sweep.runs.values()))
    assert len({run.info.run_name for run in runs}) == 4
    for run in runs:
        result = json.loads((tmp_path / run.data.tags["folder"] / "result.json").read_text())
        assert (run.info.status, run.data.tags["sweep"]) == ("FINISHED", sweep.directory.name)
        assert run.data.params["model.depth"] == str(result["settings"]["model.depth"])
        assert run.data.metrics["result/test_rmse"] == pytest.approx(result["metrics"]["test"]["rmse"])


def test_resumed_mlflow_run_keeps_first_value_of_each_hyperparameter(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("mlflow", reason="needs the mlflow extra")
    (job,) = compose_sweep(f"{write_arrays(tmp_path)} model=linear logger=mlflow".split(), tmp_path)
    job = prepare_run_directory(job, build_components(job).data, {}, rename_on_conflict=False)
    first, second = object(), object()
    build_loggers(job)[0].log_hyperparams({"activation": first, "nested": {"activation": first}})
    resumed = pickle.loads(pickle.dumps(build_loggers(job)[0]))  # as ddp_spawn passes it
    resumed.log_hyperparams({"activation": second, "nested": {"activation": second, "depth": 2}})
    expected = {"activation": repr(first), "nested/activation": repr(first), "nested/depth": "2"}
    assert expected.items() <= resumed.experiment.get_run(resumed.run_id).data.params.items()


def test_missing_tracker_fails_before_training(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    sweep = train(f"-m {write_arrays(tmp_path)} model=linear seed=1,2 logger=wandb")
    assert sweep.status == 1 and "pip install -e '.[wandb]'" in sweep.text and "Training" not in sweep.text
