"""Models, tasks and callbacks as a user might write them."""

import math
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from lightning import Callback
from torch import nn
from torch.utils.checkpoint import checkpoint

from seedbed.data.arrays import Arrays
from seedbed.models.layers.noise import Dropout
from seedbed.models.mlp import MLP
from seedbed.tasks.regression import Regression


class Gated(nn.Module):
    stackable = True

    def __init__(self, spec, **_):
        super().__init__()
        self.inner, self.outer = nn.Linear(math.prod(spec.shape), 16), nn.Linear(8, spec.outputs)
        self.dropout = Dropout(0.2)

    def compute_hidden(self, x):
        return F.glu(self.inner(x.flatten(1)))

    def forward(self, x):
        return self.outer(self.dropout(self.compute_hidden(x)))


class UndeclaredSubclass(Gated):
    """Cannot be vectorized, and does not inherit `stackable`."""

    def forward(self, x):
        return self.outer(F.dropout(self.compute_hidden(x), 0.3, self.training))


class FunctionalDropout(Gated):
    stackable = True

    def forward(self, x):
        return self.outer(F.dropout(self.compute_hidden(x), 0.3, self.training))


class StepCounter(Gated):
    """Keeps a counter that is neither a parameter nor a buffer."""

    stackable = True
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return super().forward(x) * min(1, self.steps / 10)


class DataDependentBranch(Gated):
    stackable = True

    def forward(self, x):
        return super().forward(x) * (2 if x.mean() > 0 else 1)


class Breaks(MLP):
    """Fails in training while the directory `broken-raise` or `broken-die` exists."""

    def forward(self, x):
        if (
            self.training
            and any(Path(f"broken-{failure_mode}").exists() for failure_mode in ("raise", "die"))
            and len(self) > 5
        ):
            if Path("broken-die").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("a fault in my model")
        return super().forward(x)


class PenalizedTask(Regression):
    def training_step(self, batch, batch_idx):
        penalty = sum(weights.abs().sum() for weights in self.parameters())
        return super().training_step(batch, batch_idx)["loss"] + 0.1 * self.current_epoch * penalty


class LoggingTask(Regression):
    def training_step(self, batch, batch_idx):
        if self.current_epoch == 1:
            self.log("custom", 7.0, on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)


class ClampingTask(Regression):
    def on_train_batch_end(self, *_):
        for weights in self.parameters():
            weights.data.clamp_(-0.05, 0.05)


class NoZeroGradTask(Regression):
    def optimizer_zero_grad(self, *_):
        pass


class ShrinkCallback(Callback):
    def on_train_epoch_start(self, trainer, task):
        with torch.no_grad():
            for weights in task.parameters():
                weights *= 0.5


class InterruptCallback(Callback):
    """Raises KeyboardInterrupt once, in the third epoch."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch == 2 and Path("interrupt").exists():
            Path("interrupt").unlink()
            raise KeyboardInterrupt


class LinearModel(nn.Module):
    def __init__(self, spec, **_):
        super().__init__()
        self.linear = nn.Linear(math.prod(spec.shape), spec.outputs)

    def forward(self, x):
        return self.linear(x.flatten(1))


class RefusesEverything(LinearModel):
    def __init__(self, spec):
        raise ValueError("no shape will do")


class Crashes(LinearModel):
    def forward(self, x):
        return self.linear(x.flatten(1)[:, 1:])


class WrongShape(LinearModel):
    def forward(self, x):
        return super().forward(x).repeat(1, 2)


class UnusedLayer(LinearModel):
    def __init__(self, spec):
        super().__init__(spec)
        self.unused = nn.Linear(2, 2)


class MixesExamples(LinearModel):
    def forward(self, x):
        return super().forward(x + x.mean(0))


class ForgetsABuffer(LinearModel):
    def __init__(self, spec):
        super().__init__(spec)
        self.offset = torch.randn(())

    def forward(self, x):
        return super().forward(x) + self.offset


class ViewingConvNet(nn.Module):
    def __init__(self, spec, **_):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 2, 5), nn.Linear(2 * 4 * 4, spec.outputs)

    def forward(self, x):
        return self.head(F.max_pool2d(self.conv(x).relu(), 2).view(len(x), -1))


class OptionalDropout(nn.Sequential):
    """Its module structure depends on `dropout`."""

    stackable = True

    def __init__(self, spec, dropout=0.0, **_):
        dropout_layer = Dropout(dropout) if dropout else nn.Identity()
        super().__init__(nn.Flatten(), nn.Linear(math.prod(spec.shape), 16), dropout_layer, nn.Linear(16, spec.outputs))


class CheckpointedModel(nn.Module):
    def __init__(self, spec, recompute=True):
        super().__init__()
        self.body, self.recompute = nn.Sequential(MLP(spec, dropout=0.5), nn.Dropout(0.3)), recompute

    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=False) if self.recompute else self.body(x)


class EagerWeightsModel(LinearModel):
    """Fails on the meta device, as from_pretrained does."""

    def __init__(self, spec):
        super().__init__(spec)
        self.size = float(self.linear.weight.detach().abs().sum())


class ComplexModel(LinearModel):
    def __init__(self, spec):
        super().__init__(spec)
        self.spectrum = nn.Parameter(torch.ones(1, dtype=torch.cfloat))

    def forward(self, x):
        return (super().forward(x) * self.spectrum).real


def build_linear_model(spec):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(spec.shape), spec.outputs))


@dataclass(eq=False, kw_only=True)
class ShiftedData(Arrays):
    def gather(self, examples):
        batch = super().gather(examples)
        return batch | {"x": 3 * batch["x"] + 1}


@dataclass(eq=False, kw_only=True)
class HookedData(Arrays):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch | {"x": 3 * batch["x"] + 1}


class HookedTask(Regression):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch | {"x": 3 * batch["x"] + 1}


@dataclass(eq=False, kw_only=True)
class DriftingData(Arrays):
    """`drift` is also the name of a key that the baselines of another DataModule ignore."""

    drift: int = 0

    def read(self):
        generator = np.random.default_rng(0)
        y = generator.integers(0, 2, 200)
        return {"x": generator.normal(size=(200, 4)) + self.drift * y[:, None], "y": y}


def absolute_error(output, target):
    return (output - target).abs().mean()


def closeness(observed, predicted, power=1):
    return -np.mean(np.abs(observed - predicted) ** power)


def build_lazy_model(spec):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(spec.outputs))


class ReturnsAPair(LinearModel):
    def forward(self, x):
        return super().forward(x), x
