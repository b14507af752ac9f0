"""A job runs in Hydra's job context, also in a sweep's worker."""

import json
import os
from pathlib import Path

import pytest
from hydra.core.hydra_config import HydraConfig
from lightning import Callback
from synthetic_data import write_arrays

from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.hydra_job import run_as_hydra_job


class ContextRecorder(Callback):
    def __init__(self, directory):
        self.directory = directory

    def on_train_start(self, *_):
        context = [self.directory, HydraConfig.get().runtime.output_dir, os.getcwd(), os.environ.get("COLOUR")]
        Path(self.directory, "context.json").write_text(json.dumps(context))


class HydraHookRecorder:
    def __getattr__(self, hook):
        def record_hook(config, **_):
            if hook.startswith("on_job"):
                with Path(HydraConfig.get().runtime.output_dir, "hooks").open("a") as file:
                    file.write(f"{hook} {config.seed}\n")

        return record_hook


@pytest.mark.parametrize("seeds", ["seed=2", "-m seed=1,2 hydra.launcher.workers=1"])
def test_chdir_env_set_and_callbacks_apply(train, tmp_path, seeds):
    write_arrays(tmp_path)
    is_sweep = "-m" in seeds
    colour = "red${seed}" if is_sweep else "red2"  # Hydra itself starts a single run, and cannot resolve ${seed}
    command = train(
        f"{seeds} data=arrays data.path=arrays.npz model=linear trainer.max_epochs=1 logger=none "
        f"hydra.job.chdir=true +hydra.job.env_set.COLOUR={colour} "
        "+callbacks.recorder._target_=test_hydra_job.ContextRecorder +callbacks.recorder.directory=${hydra:runtime.output_dir} "
        "+hydra.callbacks.recorder._target_=test_hydra_job.HydraHookRecorder"
    )
    assert command.status == 0, command.text
    run_directories = list(command.runs.values()) if is_sweep else [command.directory]
    assert len(run_directories) == seeds.count(",") + 1 and "COLOUR" not in os.environ
    for directory in run_directories:
        seed = json.loads((directory / "result.json").read_text())["seed"]
        assert json.loads((directory / "context.json").read_text()) == [str(directory)] * 3 + [f"red{seed}"]
        assert (directory / "hooks").read_text() == f"on_job_start {seed}\non_job_end {seed}\n"
    if is_sweep:  # the seeds are still repetitions of one configuration
        assert [group["n"] for group in json.loads((command.directory / "report.json").read_text())["groups"]] == [2]


def test_hydra_config_is_set_for_targets_inside_the_package(tmp_path):
    jobs, actual = compose_sweep(["data=nyse", "model=mlp", "seed=1,2"], tmp_path), []
    for job in jobs:
        run_as_hydra_job(job, lambda: actual.append(HydraConfig.get().runtime.output_dir))
    assert actual == [str(job.run_directory) for job in jobs] and not HydraConfig.initialized()
