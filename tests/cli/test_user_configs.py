"""The user's YAML files, resolvers, launchers and sweepers take effect."""

import json
import math
from pathlib import Path

import pytest
import synthetic_data

from seedbed.cli import train as command
from seedbed.training.job import format_job_directory


def write_files(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("flags", ["--config-dir conf", "-m -cd=conf"])
def test_user_file_overrides_shipped_file(seedbed, tmp_path, flags):
    write_files(
        {"conf/model/resnet.yaml": "_target_: seedbed.models.mlp.Linear", "conf/trainer/default.yaml": "max_epochs: 1"}
    )
    overrides = (
        f"{synthetic_data.write_arrays(tmp_path)} model=resnet baselines=false hydra.run.dir=out hydra.sweep.dir=out"
    )
    assert seedbed("train", *flags.split(), *overrides.split()).status == 0
    result = json.loads(next(Path("out").rglob("result.json")).read_text())
    assert (result["parameters"], result["epochs"]) == (13, 1)


@pytest.mark.parametrize("directory, overrides", [("conf", "-m"), ("mine", "hydra.searchpath=[file://mine]")])
def test_shadowed_file_is_an_error(train, directory, overrides):
    write_files({f"{directory}/model/resnet.yaml": "_target_: seedbed.models.mlp.Linear"})
    run = train(f"model=resnet {overrides}")
    assert run.status == 1 and "resnet.yaml would be ignored" in run.text and "--config-dir" in run.text


def test_foreign_primary_config_names_missing_keys(seedbed):
    write_files({"conf/train.yaml": "seed: 1"})
    assert (
        "The config lacks max_seeds"
        in seedbed("train", "--config-dir", "conf", "hydra/job_logging=none", "hydra/hydra_logging=none").text
    )


def test_resolver_of_target_module_is_registered(train, tmp_path):
    source = "from omegaconf import OmegaConf\nfrom seedbed.models.mlp import MLP\nOmegaConf.register_new_resolver('product', lambda a, b: a * b)"
    write_files({"with_resolver.py": source})
    overrides = f"{synthetic_data.write_arrays(tmp_path)} model=mlp model._target_=with_resolver.MLP"
    assert train(f"{overrides} model.width=${{product:2,3}}").result["settings"]["model.width"] == 6
    assert "register_new_resolver at the top level" in train(f"{overrides} model.width=${{unknown:2}}").text


def test_launcher_numbers_jobs_and_returns_validation_scores(train, tmp_path, monkeypatch):
    returns, launch = [], command.launch_jobs

    def record_returns(*arguments, **keywords):
        returns.extend(launch(*arguments, **keywords))
        return returns[-2:]

    monkeypatch.setattr(command, "launch_jobs", record_returns)
    overrides = f"-m {synthetic_data.write_arrays(tmp_path)} model=linear optimizer=sgd optimizer.lr=0.01,1e30 seed=1,2"
    sweep = train(f"{overrides} hydra.sweeper.max_batch_size=2 hydra.sweep.subdir=${{hydra.job.num}}")
    assert list(sweep.runs) == ["0", "1", "2", "3"]
    expected = [json.loads((sweep.runs[name] / "result.json").read_text())["metrics"]["val"]["rmse"] for name in "01"]
    scores = [job_return.return_value for job_return in returns]
    assert scores[:2] == expected and all(map(math.isnan, scores[2:]))


def test_launcher_with_worker_processes_does_not_wait_for_the_lock(train, tmp_path, monkeypatch):
    """Like hydra-joblib-launcher, it runs each job in a process that has not seen the command."""

    def start_job_as_worker(config, start_job=command.start_job):
        with monkeypatch.context() as patch:
            patch.setattr(command, "invocation", command.Invocation())
            patch.setattr(
                command.Invocation, "lock_output_directory", lambda *_, **__: pytest.fail("a worker asked for the lock")
            )
            return start_job(config)

    monkeypatch.setattr(command, "start_job", start_job_as_worker)
    sweep = train(f"-m {synthetic_data.write_arrays(tmp_path)} model=linear seed=1,2 hydra/launcher=basic")
    assert sweep.status == 0 and json.loads((sweep.directory / "report.json").read_text())["groups"][0]["n"] == 2


def test_long_overrides_give_short_distinct_directories():
    overrides = ["data=timeseries", *(f"data.key{index}=value" for index in range(20)), "seed=1"]
    names = [format_job_directory([*overrides, f"model={model}"]) for model in ("mlp", "cnn")]
    assert [len(name) for name in names] == [71, 71] and names[0].startswith("data=timeseries,model=mlp,")
