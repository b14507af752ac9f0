"""Comparison of an executor's first steps with the same steps of `seedbed.run.train_model`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn

from seedbed.run import train_model
from seedbed.sweep.executors.base import UnsupportedJobError
from seedbed.sweep.executors.cohort_member import unpack_step_output
from seedbed.training.job import Job
from seedbed.training.module_adapters import TaskAdapter
from seedbed.training.refit import FitRequest
from seedbed.utils.hashing import compute_hash

CHECKED_STEP_COUNT = 3
TOLERANCE = 2e-3
verified_configurations: set[str] = set()  # the hashes of those that have passed the check in this process


class RecordingComplete(Exception):
    """Ends the reference fit before it validates or saves a checkpoint."""


class ReferenceStepRecorder(Callback):
    """Records the loss, gradient norm and buffers of the first steps, then raises RecordingComplete."""

    def __init__(self) -> None:
        self.steps: list[list[Tensor]] = []

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        self.gradient_norm = TaskAdapter().compute_gradient_norm(optimizer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        tensors = (unpack_step_output(outputs)[0].mean(), self.gradient_norm, *module.buffers())
        self.steps.append([tensor.detach().to("cpu", copy=True) for tensor in tensors])
        if len(self.steps) == CHECKED_STEP_COUNT or trainer.is_last_batch:
            raise RecordingComplete


def record_reference_steps(job: Job) -> list[list[Tensor]]:
    """Return the loss, gradient norm and buffers of each of the first steps of `job` under the standard Trainer."""
    recorder = ReferenceStepRecorder()
    with suppress(RecordingComplete):
        train_model(FitRequest(job), [recorder])
    return recorder.steps


class ParityCheck:
    """Checks one of `jobs` for each configuration that this process has not verified yet."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        indices = {compute_hash(job.settings, len(jobs) > 1): index for index, job in enumerate(jobs)}
        self.pending = {  # by configuration: the index of its job, and the reference steps that remain
            key: (index, record_reference_steps(jobs[index]))
            for key, index in indices.items()
            if key not in verified_configurations
        }

    def compare_step(self, losses: Tensor, norms: Tensor, modules: Sequence[nn.Module]) -> None:
        """Raise UnsupportedJobError unless `losses` (jobs,), `norms` (jobs,) and the buffers of `modules` match."""
        for key, (index, steps) in list(self.pending.items()):
            tensors = [losses[index], norms[index], *modules[index].buffers()]
            if not all(is_close(actual, expected) for actual, expected in zip(tensors, steps.pop(0), strict=True)):
                raise UnsupportedJobError("the first steps differ from those of seedbed.run.train_model")
            if not steps:
                verified_configurations.add(key)
                del self.pending[key]


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether `actual` equals the CPU tensor `expected` within TOLERANCE."""
    absolute = TOLERANCE if actual.numel() > 1 else 0.0  # a running mean has entries near zero
    return torch.allclose(actual.cpu().double(), expected.double(), rtol=TOLERANCE, atol=absolute, equal_nan=True)
