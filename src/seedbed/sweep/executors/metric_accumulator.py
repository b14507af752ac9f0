"""An implementation of `LightningModule.log` for a task in a cohort, which has no real Trainer."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from seedbed.sweep.executors.base import UnsupportedJobError

IGNORED_LOG_OPTIONS = {"prog_bar", "sync_dist", "rank_zero_only", "metric_attribute"}


class MetricAccumulator:
    """Reduces logged values as Lightning does: by default per step if `is_training`, and otherwise per epoch."""

    def __init__(self, is_training: bool) -> None:
        self.is_training = is_training
        self.batch_size = 1  # of the current batch
        self.step_values: dict[str, Any] = {}
        self.sums: dict[str, tuple[Any, int]] = {}  # of value x batch size, and of batch sizes
        self.metrics: dict[str, Metric] = {}
        self.hidden_names: set[str] = set()  # logged with logger=False

    def log(
        self,
        name: str,
        value: Any,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        """Record `value` under `name`. The parameters are those of `LightningModule.log`."""
        on_step = self.is_training if on_step is None else on_step
        on_epoch = not self.is_training if on_epoch is None else on_epoch
        if unsupported := sorted(options.keys() - IGNORED_LOG_OPTIONS):
            raise UnsupportedJobError(f"{name} is logged with the option {unsupported[0]}")
        if on_step and (isinstance(value, Metric) or not self.is_training):
            raise UnsupportedJobError(f"{name} is logged with on_step=True, as a torchmetrics object or in validation")
        if isinstance(value, Tensor):
            value = value.detach().squeeze()
        step_name, epoch_name = (f"{name}_step", f"{name}_epoch") if on_step and on_epoch else (name, name)
        if logger is False:
            self.hidden_names |= {step_name, epoch_name}

        if on_step and logger is not False:
            self.step_values[step_name] = value
        if on_epoch and isinstance(value, Metric):
            self.metrics[epoch_name] = value
        elif on_epoch:
            weight = batch_size or self.batch_size
            total, count = self.sums.get(epoch_name, (0.0, 0))
            self.sums[epoch_name] = total + value * weight, count + weight

    def log_dict(self, values: Mapping[str, Any], **options: Any) -> None:
        """Call `log` with `options` for each entry of `values`."""
        for name, value in values.items():
            self.log(name, value, **options)

    def end_epoch(self) -> dict[str, float]:
        """Return the epoch's reduced values, and reset them."""
        values = {name: float(total / count) for name, (total, count) in self.sums.items()}
        for name, metric in self.metrics.items():
            values[name] = float(metric.compute())
            metric.reset()
        self.sums, self.metrics = {}, {}
        return values
