"""A single run ignores the rank and the task count of the cluster job that it runs in."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import synthetic_data
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

import seedbed as api
from seedbed.utils.devices import resolve_device_arguments

JOB_VARIABLES = {
    "sbatch": "SLURM_NTASKS=8 SLURM_JOB_NAME=job.sh",
    "srun": "SLURM_NTASKS=8 SLURM_JOB_NAME=job.sh SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NODEID=1",
    "torchrun": "TORCHELASTIC_RUN_ID=a TORCHELASTIC_USE_AGENT_STORE=True RANK=3 LOCAL_RANK=3 GROUP_RANK=1 WORLD_SIZE=8 MASTER_ADDR=127.0.0.2 MASTER_PORT=1",
    "lsf": "LSB_JOBID=1 LSB_DJOB_RANKFILE=absent JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_RANK=1",
}


def set_job_variables(monkeypatch, launcher):
    for assignment in JOB_VARIABLES[launcher].split():
        monkeypatch.setenv(*assignment.split("="))
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # as if Lightning had been imported in this environment


def create_trainer(**arguments):
    return Trainer(logger=False, **resolve_device_arguments({"accelerator": "cpu", "devices": 1} | arguments, print))


def test_run_trains_logs_and_predicts_in_multi_task_job(train, tmp_path, monkeypatch):
    set_job_variables(monkeypatch, "srun")
    run = train(f"{synthetic_data.write_text(tmp_path)} model=linear logger=csv trainer.max_epochs=1")
    assert run.status == 0, run.text
    assert "train/loss" in pd.read_csv(next(run.directory.glob("csv/*/metrics.csv")))
    expected = pd.read_csv(run.directory / "predictions.csv").set_index("example").filter(like="probability_")
    actual = api.load(run.directory).predict(tmp_path / "reviews.csv").set_index("example")
    np.testing.assert_allclose(actual.loc[expected.index, expected.columns], expected, atol=1e-4)


@pytest.mark.parametrize("launcher", JOB_VARIABLES)
@pytest.mark.parametrize("device_count", [1, 2])
def test_trainer_has_rank_zero_in_any_job(monkeypatch, launcher, device_count):
    set_job_variables(monkeypatch, launcher)
    trainer = create_trainer(devices=device_count)
    assert (trainer.global_rank, trainer.local_rank, trainer.node_rank, trainer.world_size) == (0, 0, 0, device_count)
    if device_count > 1:
        environment = trainer.strategy.cluster_environment
        assert environment.main_address == "127.0.0.1" and "TORCHELASTIC_USE_AGENT_STORE" not in os.environ
        assert environment.main_port == pickle.loads(pickle.dumps(environment)).main_port != 1


def test_single_task_slurm_job_and_configured_plugin_keep_their_environment(monkeypatch):
    set_job_variables(monkeypatch, "sbatch")
    plugin = LightningEnvironment()
    assert resolve_device_arguments({"accelerator": "cpu", "plugins": [plugin]}, print)["plugins"] == [plugin]
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert isinstance(create_trainer()._accelerator_connector.cluster_environment, SLURMEnvironment)
