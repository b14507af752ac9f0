"""`run_hydra` starts the same jobs as `hydra.main`, with one composition less."""

import sys

import hydra
import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig

from seedbed.cli.hydra_main import run_hydra


@pytest.mark.parametrize(
    "arguments, saved_count",
    [("x=2", 1), ("-m x=2,3", 1), ("+mode=sweep", 1), ("+mode=sweep x=2,3", -1), ("--config-name train x=2", 0)],
)
def test_jobs_equal_those_of_hydra_main(tmp_path, monkeypatch, arguments, saved_count):
    (tmp_path / "mode").mkdir()
    (tmp_path / "mode/sweep.yaml").write_text("# @package _global_\nhydra: {mode: MULTIRUN}")
    (tmp_path / "train.yaml").write_text(
        "defaults: [_self_, override hydra/job_logging: none, override hydra/hydra_logging: none]\nx: 1"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["seedbed", *arguments.split()])
    jobs, calls, load_configuration = [], [], ConfigLoaderImpl.load_configuration

    def count_call(*args, **kwargs):
        calls.append(args)
        return load_configuration(*args, **kwargs)

    def record_job(config):
        jobs.append((config.x, HydraConfig.get().mode, list(HydraConfig.get().overrides.task)))

    monkeypatch.setattr(ConfigLoaderImpl, "load_configuration", count_call)
    hydra.main(str(tmp_path), "train", version_base="1.3")(record_job)()
    expected_jobs, standard_count = list(jobs), len(calls)
    jobs.clear()
    calls.clear()
    run_hydra(str(tmp_path), record_job)
    assert jobs == expected_jobs != [] and len(calls) == standard_count - saved_count
