"""A frozen network runs on the selected GPU, outside the main process. CUDA is mocked."""

import os
import sys

import numpy as np
import pytest
import synthetic_data
import torch
from lightning.pytorch.accelerators import MPSAccelerator

from seedbed.data.arrays import Arrays
from seedbed.data.common.backbone import compute_features
from seedbed.sweep.compose import compose_sweep
from seedbed.training.datamodules import load_data
from seedbed.utils import devices
from seedbed.utils.inference_device import get_inference_device, use_inference_device

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only forked processes inherit the mocks")


@pytest.fixture(autouse=True)
def mock_three_gpus(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: False))
    monkeypatch.setattr(devices, "get_cuda_status", lambda: (3, None))
    monkeypatch.setattr(devices, "can_fork", lambda: True)


class DeviceReporter(torch.nn.Linear):
    """A backbone whose features are the input, its process ID, and its GPU index or -1."""

    width, gpu_index, max_gpu_input = 3, -1, np.inf

    def to(self, device):
        self.gpu_index = device.index if device.type == "cuda" else -1

    def forward(self, x):
        if self.gpu_index >= 0 and x.max() > self.max_gpu_input:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1 GiB")
        return torch.tensor([[value, os.getpid(), self.gpu_index] for value in x.tolist()])


def compute_device_features(backbone):
    def load_inputs(rows):
        inputs = torch.from_numpy(rows)
        inputs.to = lambda device: inputs
        return inputs

    features = compute_features(backbone, load_inputs, np.random.default_rng(0).permutation(40))
    assert features[:, 0].tolist() == list(range(40))
    return features[:, 1], features[:, 2]


def test_frozen_backbone_uses_gpu_in_child_process(monkeypatch):
    backbone = DeviceReporter(1, 1)
    process_ids, gpu_indices = compute_device_features(backbone)
    assert set(gpu_indices) == {0} and os.getpid() not in process_ids

    monkeypatch.setattr(devices, "can_fork", lambda: False)  # as when this process has initialized CUDA
    process_ids, gpu_indices = compute_device_features(backbone)
    assert set(gpu_indices) == {0} and set(process_ids) == {os.getpid()} and backbone.gpu_index == -1


def test_frozen_backbone_falls_back_to_cpu(capsys):
    backbone = DeviceReporter(1, 1)
    backbone.max_gpu_input = 38
    _, gpu_indices = compute_device_features(backbone)
    assert gpu_indices[39] == -1 and "failed on cuda:0: CUDA out of memory" in capsys.readouterr().out


@pytest.mark.parametrize(
    "trainer, assigned_gpus, expected_index",
    [
        ({"accelerator": "cpu", "devices": 1}, None, -1),
        ({"accelerator": "gpu", "devices": [2]}, None, 2),
        ({"accelerator": "auto", "devices": 1}, [1], 1),
        ({"accelerator": "gpu", "devices": [5]}, None, -1),  # a GPU of a cluster node
    ],
)
def test_frozen_backbone_uses_selected_device(trainer, assigned_gpus, expected_index):
    with use_inference_device(trainer, assigned_gpus):
        assert set(compute_device_features(DeviceReporter(1, 1))[1]) == {expected_index}


def test_loading_data_uses_job_device(tmp_path, monkeypatch):
    actual, load = [], Arrays.load
    monkeypatch.setattr(Arrays, "load", lambda data: actual.append(str(get_inference_device())) or load(data))
    load_data(
        *compose_sweep(f"{synthetic_data.write_arrays(tmp_path)} trainer=gpu trainer.devices=[2]".split(), tmp_path)
    )
    assert set(actual) == {"cuda:2"}
