"""Training on every device that this machine has."""

import json
from dataclasses import dataclass

import pytest
import synthetic_data
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from seedbed.data.arrays import Arrays
from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.executors.batch_cache import build_batch_loader
from seedbed.sweep.executors.cohort import Cohort, CohortExecutor
from seedbed.training.refit import FitRequest
from seedbed.utils.devices import get_device_type

DEVICES = sorted({"cpu", get_device_type({"accelerator": "auto"})})
MODELS = {"cpu": "mlp,gru"}  # the other tests cover the CPU
ALL_MODELS = "linear,mlp,cnn,tcn,rnn,gru,lstm,transformer"


@pytest.mark.parametrize("device", DEVICES)
def test_sweep_uses_cohorts_and_matches_single_run(train, tmp_path, monkeypatch, device):
    monkeypatch.setenv("SEEDBED_STRICT_EXECUTOR", "1")
    job = f"{synthetic_data.write_timeseries(tmp_path)} data.future=[promo] trainer.accelerator={device} logger=none"
    sweep = train(f"-m {job} model={MODELS.get(device, ALL_MODELS)} seed=1,2")
    assert sweep.status == 0, sweep.text
    results = {path: json.loads((path / "result.json").read_text()) for path in sweep.runs.values()}
    assert {result["executor"] for result in results.values()} == {"cohort"}
    (member,) = [path for path, result in results.items() if {"model=mlp", "seed=2"} <= set(result["overrides"])]
    expected = synthetic_data.read_weights(train(f"{job} model=mlp seed=2").directory)
    torch.testing.assert_close(synthetic_data.read_weights(member), expected, rtol=1e-2, atol=1e-3)


class SynchronizationRecorder(TorchDispatchMode):
    """Records the operations that would synchronize the host with `device`."""

    def __init__(self, device):
        super().__init__()
        self.device, self.operations = device, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name in ("_local_scalar_dense", "nonzero", "masked_select", "equal") and args[0].device.type == self.device:
            self.operations.append(name)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seeds", ["1", "1,2"])
def test_epoch_does_not_gather_on_host_or_synchronize(tmp_path, monkeypatch, device, seeds):
    job = f"{synthetic_data.write_arrays(tmp_path)} model=mlp trainer.accelerator={device} trainer.gradient_clip_val=1"
    jobs = compose_sweep(f"{job} trainer.max_epochs=4 seed={seeds}".split(), tmp_path)
    recorder, gathers, run_epoch = SynchronizationRecorder(device), [], Cohort.training_step

    def run_recorded_epoch(cohort, *arguments):
        if cohort.current_epoch == 0:  # the parity check reads its losses
            return run_epoch(cohort, *arguments)
        with monkeypatch.context() as patch, recorder:
            patch.setattr(Arrays, "gather", lambda *_: gathers.append(cohort.current_epoch))
            run_epoch(cohort, *arguments)

    monkeypatch.setattr(Cohort, "training_step", run_recorded_epoch)
    fits = CohortExecutor().fit([FitRequest(job) for job in jobs], lambda fraction: None, tmp_path / "all.ckpt")
    assert len(fits[0].curves["lr"]) == 4 and recorder.operations == [] and gathers == []


@dataclass(eq=False, kw_only=True)
class CountingData(Arrays):
    call_count: int = 0

    def gather(self, examples):
        self.call_count += 1
        return super().gather(examples)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", synthetic_data.DATA_WRITERS)
def test_cached_batches_equal_uncached_batches(tmp_path, device, kind):
    data = synthetic_data.load_data_for(synthetic_data.DATA_WRITERS[kind](tmp_path))
    get_batch = build_batch_loader(
        data, 10**6, 1000, torch.device(device), lambda batch: {k: v.to(device) for k, v in batch.items()}
    )
    for examples in (data.get_epoch_order(seed=1, epoch=0)[:9], torch.from_numpy(data.splits["test"])):
        torch.testing.assert_close(get_batch(examples), data.get_batch(examples), rtol=0, atol=0, check_device=False)


def test_data_subclass_is_never_cached(tmp_path):
    data = synthetic_data.load_data_for(
        f"{synthetic_data.write_arrays(tmp_path)} data._target_=test_devices.CountingData"
    )
    get_batch = build_batch_loader(data, 10**6, 1000, torch.device("cpu"), dict)
    before = data.call_count
    get_batch(torch.from_numpy(data.splits["train"][:4]))
    assert data.call_count == before + 1
