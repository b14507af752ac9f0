"""The Trainer's devices and strategy on other machines. GPUs and Slurm are mocked."""

import os
from pathlib import Path

import pytest
import synthetic_data
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy
from synthetic_data import write_arrays

from seedbed.errors import UserError
from seedbed.sweep.compose import compose_sweep
from seedbed.training.trainer import build_trainer
from seedbed.utils import devices

pytestmark = pytest.mark.usefixtures("mock_cpu_machine")
ROOT = Path(__file__).parents[2]


def resolve_devices(**arguments):
    messages = []
    return devices.resolve_device_arguments(
        {"accelerator": "auto", "devices": 1} | arguments, messages.append
    ), messages


def test_auto_avoids_mps_where_it_would_fail(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(devices, "probe_device", lambda name: None)
    arguments, messages = resolve_devices(precision="32-true")
    assert arguments["accelerator"] == "auto" and messages == []
    for requested, cause in [({"precision": "64-true"}, "64-bit"), ({"devices": 2}, "several processes")]:
        arguments, (message,) = resolve_devices(**requested)
        assert arguments["accelerator"] == "cpu" and cause in message
    monkeypatch.setattr(devices, "probe_device", lambda name: "MPS backend out of memory")
    assert resolve_devices()[0]["accelerator"] == "cpu"


@pytest.mark.parametrize("data", ["arrays", "timeseries", "run_to_failure"])
def test_no_batch_holds_float64(tmp_path, data):
    datamodule = synthetic_data.load_data_for(synthetic_data.DATA_WRITERS[data](tmp_path))
    assert torch.float64 not in {
        tensor.dtype for tensor in synthetic_data.gather_batch(datamodule, datamodule.splits["val"]).values()
    }


def test_outdated_driver_falls_back_to_cpu_with_one_message(train, tmp_path, monkeypatch):
    def raise_driver_error(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    # As with real NVML, the GPU is counted although CUDA cannot start.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(os.environ["CUDA_VISIBLE_DEVICES"]))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: torch.cuda.device_count() > 0)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raise_driver_error)
    run = train(f"{write_arrays(tmp_path)} model=linear")
    assert run.status == 0 and run.text.count("Training on the CPU: CUDA fails to initialize (The NVIDIA driver") == 1
    gpu_sweep = train(f"-m {write_arrays(tmp_path)} model=linear trainer=gpu")
    assert gpu_sweep.status == 1 and "needs a GPU, and CUDA fails to initialize" in gpu_sweep.text


@pytest.mark.parametrize(
    "requested, strategy",
    [
        ({"devices": 2}, "ddp_spawn"),
        ({"devices": [0, 1]}, "ddp_spawn"),
        ({"devices": "0,1"}, "ddp_spawn"),
        ({"devices": 2, "strategy": "ddp_find_unused_parameters_true"}, "ddp_spawn_find_unused_parameters_true"),
        ({"devices": [1]}, None),
        ({"devices": "auto"}, None),
    ],
)
def test_no_strategy_relaunches_the_command(requested, strategy):
    assert resolve_devices(**requested)[0].get("strategy") == strategy
    assert resolve_devices(devices=2, strategy=DDPStrategy())[0]["strategy"]._start_method == "spawn"
    with pytest.raises(UserError, match="once for each device"):
        resolve_devices(devices=2, strategy="fsdp")


def test_external_project_trains_on_two_devices_in_single_task_slurm_job(seedbed, tmp_path, monkeypatch):
    for name, value in {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_NAME": "x"}.items():
        monkeypatch.setenv(name, value)
    (job,) = compose_sweep(["trainer=cpu", "trainer.devices=2"])
    assert not build_trainer(job).strategy.cluster_environment.creates_processes_externally

    project = ROOT / "examples" / "lightning_project"
    monkeypatch.syspath_prepend(project)
    overrides = "data=digits model=digits metric=accuracy trainer=cpu trainer.devices=2 trainer.max_epochs=2"
    run = seedbed("train", "--config-dir", project / "conf", *overrides.split(), "hydra.run.dir=.")
    assert run.status == 0, run.text
    assert run.result["sizes"]["test"] == 359 and run.result["metrics"]["test"]["accuracy"] > 0.7
    checkpoint = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=False)
    assert checkpoint["global_step"] == 2 * 9  # 540 examples for each process, in batches of 64


def create_scaled_precision():
    return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**19))


def test_loss_scaler_overflow_is_no_divergence_and_gradient_norm_is_unscaled(train, tmp_path):
    overrides = (
        f"{write_arrays(tmp_path)} model=linear optimizer=sgd optimizer.lr=1e-6 trainer=cpu trainer.max_epochs=3"
    )
    scaled = train(
        f"{overrides} trainer.precision=null +trainer.plugins._target_=test_device_selection.create_scaled_precision"
    )
    assert scaled.status == 0, scaled.text
    scaler = torch.load(scaled.directory / "checkpoints/last.ckpt", weights_only=False)["MixedPrecision"]
    assert scaler["scale"] < 2**19
    assert scaled.result["history"]["grad_norm"][-1] == pytest.approx(
        train(overrides).result["history"]["grad_norm"][-1], 0.05
    )
