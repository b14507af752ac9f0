"""The callbacks and arguments of the Trainer in seedbed/run.py, and the result that its checkpoints hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from seedbed.errors import UserError
from seedbed.training.artifacts.checkpoint_io import SignedCheckpointIO, load_checkpoint_content
from seedbed.training.builders import RunComponents
from seedbed.training.callbacks import EpochSeedCallback, HistoryCallback, PlateauReplay, RandomState, restore_history
from seedbed.training.history import FitResult
from seedbed.training.resume import JobMetadataCallback, get_last_checkpoint_path
from seedbed.training.trainer import build_callbacks, get_monitor_key, get_trainer_arguments, is_validation_enabled


class LastEpoch(ModelCheckpoint):
    """Saves the checkpoint to resume from at `path`. Its state key differs from that of any other ModelCheckpoint."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False)


class FinalWeightsCallback(Callback):
    """Saves a checkpoint to `path` after every other hook, since some set the weights at the end, as SWA does."""

    def __init__(self, path: Path) -> None:
        self.path, self.has_trained = path, False

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.has_trained = True

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        if self.has_trained and not trainer.fast_dev_run:
            trainer.save_checkpoint(self.path, weights_only=False)


def get_final_checkpoint_path(components: RunComponents) -> Path:
    """Return the path to which FinalWeightsCallback saves the fit of `components`."""
    last_path = get_last_checkpoint_path(components)
    return last_path.with_stem(f"{last_path.stem}_final")


def build_fit_callbacks(
    components: RunComponents, first_fit: FitResult | None, extra_callbacks: Sequence[Callback]
) -> list[Callback]:
    """Return seedbed's callbacks for `components`, the configured ones and `extra_callbacks`.

    With `first_fit` this is a refit, which stops after that fit's best number of epochs.
    """
    config = components.job.config
    configured = build_callbacks(components, is_validation_enabled(components))
    if config["trainer"].get("max_steps", -1) > 0 or config["trainer"].get("max_time"):
        for callback in configured:
            if isinstance(callback, EarlyStopping):
                callback.strict = False  # training may end before its first validation
    return [
        HistoryCallback(components, first_fit.best_epoch if first_fit else None),
        JobMetadataCallback(components),
        FinalWeightsCallback(get_final_checkpoint_path(components)),
        EpochSeedCallback(config["seed"]) if components.is_builtin else RandomState(),
        *([PlateauReplay(first_fit)] if first_fit else []),
        *extra_callbacks,
        *configured,
        LastEpoch(get_last_checkpoint_path(components)),
    ]


def get_fit_arguments(components: RunComponents, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Return the other arguments of a Trainer that fits `components` with `callbacks`: mostly `config.trainer`."""
    arguments = get_trainer_arguments(components.job, callbacks, [SignedCheckpointIO()])
    if not is_validation_enabled(components):
        arguments["limit_val_batches"] = 0
    if components.train_splits != ("train",):  # a refit must be able to stop after any epoch
        arguments |= {"min_epochs": None, "min_steps": None}
    return arguments


@contextmanager
def enter_fit_context(components: RunComponents) -> Iterator[None]:
    """Set the floating-point mode for `components`, and raise Lightning's configuration errors as UserErrors."""
    # Weight decay produces denormal numbers, which are slow on CPUs.
    torch.set_flush_denormal(components.module_adapter.can_change_arithmetic)
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "Early stopping conditioned" not in str(error):
            raise
        raise UserError(" ".join(str(error).split())) from error


def load_fit_result(trainer: Any, components: RunComponents) -> FitResult:
    """Return the result of the fit of `components` that `trainer` has just completed."""
    if get_last_checkpoint_path(components).exists():
        fit_result = read_checkpoints(components, trainer.checkpoint_callbacks)
    else:  # a debug run saves nothing
        callback = next(callback for callback in trainer.callbacks if isinstance(callback, HistoryCallback))
        history, weights = callback.history, components.module.state_dict()
        fit_result = FitResult.from_history(
            components, history, weights, history.epochs, callback.seconds, callback.validation
        )
    if not fit_result.curves and not fit_result.diverged:
        keys = ("max_epochs", "max_time", "limit_train_batches")
        limits = ", ".join(f"trainer.{key}={components.job.config['trainer'].get(key)}" for key in keys)
        raise UserError(f"Training ran 0 steps ({limits}). Increase one of them.")
    return fit_result


def read_checkpoints(components: RunComponents, checkpoint_callbacks: list[Any]) -> FitResult:
    """Select the weights to evaluate: those that a hook set at the end of training, else the best, else the last.

    They are read from disk, because under DDP the `checkpoint_callbacks` of this process never saw the training.
    """
    final_path = get_final_checkpoint_path(components)
    last = load_checkpoint_content(get_last_checkpoint_path(components))
    final = load_checkpoint_content(final_path) if final_path.exists() else last
    history = restore_history(last["history"])

    has_extra_epoch = last["epoch"] == components.job.config["trainer"].get("max_epochs")  # SWA adds one for batch norm
    if has_extra_epoch or not has_same_weights(final["state_dict"], last["state_dict"]):
        selected, epoch, validation = final, last["epoch"] + 1, None
    else:
        final_path.unlink(missing_ok=True)
        best_path = find_best_checkpoint(components, checkpoint_callbacks, last["callbacks"])
        selected = load_checkpoint_content(Path(best_path)) if best_path else last
        epoch = selected["epoch"] + 1
        values = {name: history.get_value(name, epoch) for name in history.curves if name.startswith("val")}
        # A checkpoint of weights only has no "validation" entry.
        validation = selected.get("validation", {name: value for name, value in values.items() if value is not None})

    seconds = last["history"]["seconds"]
    fit_result = FitResult.from_history(components, history, selected["state_dict"], epoch, seconds, validation)
    fit_result.checkpoint = selected if components.module_adapter.needs_checkpoint else None
    return fit_result


def find_best_checkpoint(components: RunComponents, callbacks: list[Any], states: dict[str, Any]) -> str | None:
    """Return the best path in the saved `states` of `callbacks`, preferring one that monitors the primary metric."""
    primary = get_monitor_key(components.metric) if components.metric else None
    monitoring = [callback for callback in callbacks if getattr(callback, "monitor", None)]
    callback = min(monitoring, key=lambda callback: callback.monitor != primary, default=None)
    return states.get(callback.state_key, {}).get("best_model_path") if callback else None


def has_same_weights(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Return whether the state dicts `first` and `second` hold the same tensors. NaN equals NaN."""
    tensor_names = [name for name, value in first.items() if isinstance(value, torch.Tensor)]
    try:
        for name in tensor_names:
            torch.testing.assert_close(first[name], second[name], rtol=0, atol=0, equal_nan=True)
    except (AssertionError, KeyError):
        return False
    return True
