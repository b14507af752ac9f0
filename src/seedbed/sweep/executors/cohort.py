"""The cohort executor: jobs with the same data and shapes train under one Trainer, each with its own results."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from seedbed.data.batches import PREFETCH_BYTES, Batch, compute_batch_sizes
from seedbed.sweep.executors import support
from seedbed.sweep.executors.base import Executor, UnsupportedJobError
from seedbed.sweep.executors.batch_cache import build_batch_loader
from seedbed.sweep.executors.cohort_member import CohortMember, TrainerStub
from seedbed.sweep.executors.parity_check import ParityCheck
from seedbed.sweep.executors.vectorized import VectorizedMembers
from seedbed.training.artifacts.checkpoint_io import load_checkpoint_content, save_signed_checkpoint
from seedbed.training.builders import RunComponents, build_components
from seedbed.training.callbacks import ProgressReporter
from seedbed.training.history import FitResult, StepBuffer, compute_metric_stride, seed_epoch
from seedbed.training.refit import FitRequest
from seedbed.training.trainer import build_trainer, is_validation_enabled

CHECKPOINT_TIME_FRACTION = 0.01  # the upper limit on the share of training time spent saving checkpoints
MAX_VALIDATION_CACHE_BYTES = 64 << 20  # a larger validation split is gathered again in each epoch


class CohortExecutor(Executor):
    """Calls each task's steps directly, without Lightning's per-batch overhead, and vectorizes several jobs."""

    name = "cohort"
    description = "the cohort executor"
    is_concurrent = True

    def get_unsupported_reason(self, components: RunComponents) -> str | None:
        return support.get_unsupported_reason(components)

    def fit(self, jobs: Sequence[FitRequest], progress: ProgressReporter, checkpoint_path: Path) -> list[FitResult]:
        cohort = Cohort(jobs, progress, checkpoint_path)
        trainer = build_trainer(jobs[0].job, logger=False, enable_checkpointing=False, gradient_clip_val=None)
        trainer.fit(cohort, range(1))
        return [member.finish_fit() for member in cohort.members]


class Cohort(LightningModule):
    """Trains one member per entry of `requests`. One Lightning step is an epoch of calls of each `training_step`."""

    def __init__(self, requests: Sequence[FitRequest], progress: ProgressReporter, checkpoint_path: Path) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.progress, self.checkpoint_path, self.next_save_time = progress, checkpoint_path, 0.0
        torch.set_flush_denormal(True)  # as seedbed.run does for a task

        all_components = [build_components(request.job, request.train_splits) for request in requests]
        self.data = data = all_components[0].datamodule
        self.batch_sizes = compute_batch_sizes(data.get_epoch_size(), data.batch_size)
        self.is_validating = is_validation_enabled(all_components[0])
        self.metric_stride = compute_metric_stride(all_components[0])
        example = data.get_batch(torch.from_numpy(data.splits["train"][:1]))
        self.example_bytes = sum(tensor.nbytes for tensor in example.values())
        max_epochs = requests[0].job.config["trainer"]["max_epochs"]
        self.stub = TrainerStub(max_epochs, max_epochs * len(self.batch_sizes))
        self.members = [
            CohortMember(components, self.stub, request)
            for components, request in zip(all_components, requests, strict=True)
        ]
        is_first_start = requests[0].first_fit is None and not checkpoint_path.exists()
        self.parity_check = ParityCheck([request.job for request in requests] if is_first_start else [])

    def configure_optimizers(self) -> None:
        """Return no optimizer, since each member has its own."""

    def on_train_start(self) -> None:
        for member in self.members:
            member.start_fit(self.device, torch.float64 if self.trainer.precision == "64-true" else torch.float32)
        self.active_members = self.members
        self.vectorized = VectorizedMembers(self.members) if len(self.members) > 1 else None
        draw_count = self.stub.max_epochs * sum(self.batch_sizes) * len(self.members)
        self.get_batch = build_batch_loader(self.data, draw_count, self.example_bytes, self.device, self.move_to_device)
        self.validation_batches: list[Batch] | None = None
        if self.checkpoint_path.exists():
            checkpoint = load_checkpoint_content(self.checkpoint_path)
            self.stub.current_epoch, self.stub.global_step = checkpoint["progress"]
            for member, state in zip(self.members, checkpoint["members"], strict=True):
                member.load_state_dict(state)
            self.remove_stopped_members(force_rebuild=True)

    def remove_stopped_members(self, force_rebuild: bool = False) -> None:
        """Update the active members. Their stacked tensors are rebuilt if one stopped, or with `force_rebuild`."""
        active_members = [member for member in self.members if not member.is_stopped]
        self.trainer.should_stop = not active_members or self.stub.current_epoch == self.stub.max_epochs
        if self.vectorized and active_members and (force_rebuild or active_members != self.active_members):
            self.vectorized = VectorizedMembers(active_members)
        self.active_members = active_members

    def on_train_epoch_start(self) -> None:
        self.epoch_start_time = time.perf_counter()
        self.steps = StepBuffer()  # the second axis of each column is the member
        for member in self.active_members:
            seed_epoch(member.task, member.seed, self.stub.current_epoch)
        self.random_state = torch.get_rng_state()

    def iterate_batch_chunks(self) -> Iterator[Batch]:
        """Yield the epoch's batches several steps at a time, as tensors (steps, members, batch, ...)."""
        epoch = self.stub.current_epoch
        orders = torch.stack([self.data.get_epoch_order(member.seed, epoch) for member in self.active_members])
        start = 0
        for batch_size, equal_sizes in itertools.groupby(self.batch_sizes):
            max_step_count = max(1, PREFETCH_BYTES // (self.example_bytes * batch_size * len(orders)))
            for step_count in compute_batch_sizes(len(list(equal_sizes)), max_step_count):
                end = start + step_count * batch_size
                examples = orders[:, start:end].unflatten(1, (step_count, batch_size)).transpose(0, 1)
                chunk = self.get_batch(examples.flatten())
                yield {name: values.unflatten(0, examples.shape) for name, values in chunk.items()}
                start = end

    def training_step(self, *_: Any) -> None:
        batch_index, member_count = 0, len(self.active_members)
        for chunk in self.iterate_batch_chunks():
            if not self.vectorized:
                chunk = {name: values[:, 0] for name, values in chunk.items()}
            for tensors in zip(*chunk.values(), strict=True):
                batch = dict(zip(chunk, tensors, strict=True))
                loss, output, norm = self.run_step(batch, batch_index)
                self.steps.add(losses=loss.view(1, member_count), norms=norm.view(1, member_count))
                if output is not None and batch_index % self.metric_stride == 0:
                    example = batch["example"].view(member_count, -1)
                    self.steps.add(output=output.reshape(*example.shape, -1).transpose(0, 1), example=example.T)
                batch_index += 1
            self.progress(self.stub.global_step / self.stub.estimated_stepping_batches)

    def run_step(self, batch: Batch, batch_index: int) -> tuple[Tensor, Tensor | None, Tensor]:
        """Take one optimizer step on `batch` for every active member. Return the loss, output and gradient norm."""
        if batch_index == 0 or self.active_members[0].scheduler_interval == "step":
            self.learning_rates = [member.optimizer.param_groups[0]["lr"] for member in self.active_members]
            if self.vectorized:
                self.vectorized.sync_parameter_groups()
        loss, output, norm = (self.vectorized or self.active_members[0]).run_step(batch, batch_index)
        self.stub.global_step += 1
        for member in self.active_members:
            member.end_step()
        if self.parity_check.pending:
            self.parity_check.compare_step(loss.flatten(), norm.flatten(), [member.task for member in self.members])
        return loss, output, norm

    def on_train_epoch_end(self) -> None:
        if self.vectorized:
            self.vectorized.functional_task.require_unchanged_attributes()
            if not torch.equal(self.random_state, torch.get_rng_state()):
                raise UnsupportedJobError("the model draws from torch's global random generator")
        steps = self.steps.take()
        for index, (member, learning_rate) in enumerate(zip(self.active_members, self.learning_rates, strict=True)):
            member_steps = {name: rows[:, index].contiguous() for name, rows in steps.items()}
            member.end_epoch(member_steps, learning_rate, self.get_validation_batches())
        seconds = time.perf_counter() - self.epoch_start_time
        for member in self.active_members:
            member.seconds += seconds / len(self.active_members)
        self.stub.current_epoch += 1
        self.remove_stopped_members()

        now = time.perf_counter()
        if now > self.next_save_time or self.trainer.should_stop:
            progress = self.stub.current_epoch, self.stub.global_step
            states = [member.state_dict() for member in self.members]
            save_signed_checkpoint({"progress": progress, "members": states}, self.checkpoint_path)
            self.next_save_time = now + (time.perf_counter() - now) / CHECKPOINT_TIME_FRACTION

    def get_validation_batches(self) -> Iterable[Batch] | None:
        """Return the validation batches on the device, or None if this fit does not validate."""
        if not self.is_validating:
            return None
        loader = replace(self.data.val_dataloader(), get_batch=self.get_batch)
        if self.example_bytes * len(self.data.splits["val"]) > MAX_VALIDATION_CACHE_BYTES or len(self.members) == 1:
            return loader  # a model that is not stackable may modify a batch in place
        if self.validation_batches is None:
            self.validation_batches = list(loader)
        return self.validation_batches

    def move_to_device(self, batch: Batch) -> Batch:
        """Convert `batch` to the Trainer's precision and device."""
        return self.trainer.strategy.batch_to_device(self.trainer.precision_plugin.convert_input(batch))
