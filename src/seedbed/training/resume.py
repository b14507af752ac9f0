"""Resuming a fit from a checkpoint in its own run directory, or from `ckpt_path`."""

import shutil
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path
from lightning import Callback, Trainer

from seedbed.errors import UserError
from seedbed.results.migrations import list_comparable_keys
from seedbed.training.artifacts.checkpoint_io import (
    UntrustedCheckpointError,
    load_and_verify_checkpoint,
    save_signed_checkpoint,
)
from seedbed.training.builders import RunComponents

MUTABLE_KEY_PREFIXES = (  # the config keys that may differ from those of the checkpoint
    "trainer.",
    "callbacks.early_stopping.patience",
    "callbacks.early_stopping.check_finite",
    "data.path",
    "refit",
)


def get_last_checkpoint_path(components: RunComponents) -> Path:
    """Return the path of the checkpoint from which the fit of `components` resumes."""
    stem = {1: "last", 2: "refit"}.get(len(components.train_splits), "refit_all")
    return components.job.run_directory / "checkpoints" / f"{stem}.ckpt"


def prepare_resume_checkpoint(components: RunComponents) -> Path | None:
    """Return the `ckpt_path` for Trainer.fit of `components`, or None if training starts from scratch."""
    last_path, configured_path = get_last_checkpoint_path(components), components.job.config["ckpt_path"]
    if last_path.exists():
        import_checkpoint(last_path, last_path, components)
    elif configured_path and components.train_splits == ("train",):
        import_checkpoint(Path(to_absolute_path(configured_path)), last_path, components)
    else:
        return None
    return last_path


def get_job_metadata(components: RunComponents) -> dict[str, Any]:
    """Return the values that identify the job of `components` in its checkpoints."""
    job = components.job
    return {"seed": job.config["seed"], "the data's content": components.data.fingerprint, **job.settings}


class JobMetadataCallback(Callback):
    """Writes the job metadata of `components` into each checkpoint."""

    def __init__(self, components: RunComponents) -> None:
        self.metadata = get_job_metadata(components)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["identity"] = self.metadata


def load_resume_checkpoint(source: Path, components: RunComponents) -> dict[str, Any]:
    """Load the checkpoint at `source`, and raise a UserError unless it belongs to the job of `components`.

    Resuming with another split would leak the test set, and another learning rate or schedule would be ignored.
    """
    try:
        checkpoint, _ = load_and_verify_checkpoint(source, trust_code=components.job.config.get("trust_code", False))
    except UntrustedCheckpointError as error:
        raise UserError(f"{error} Unpickling can run any code: if you trust the file, add trust_code=true.") from error
    if "optimizer_states" not in checkpoint:
        raise UserError(f"{source} holds no training state. Resume from the run's checkpoints/last.ckpt.")
    if "identity" not in checkpoint:
        return convert_lightning_checkpoint(checkpoint, source, components)
    stored, current = checkpoint["identity"], get_job_metadata(components)
    for key in list_comparable_keys(stored, current):
        defines_schedule = key == "trainer.max_epochs" and "scheduler.max_lr" in stored
        if stored.get(key) != current.get(key) and (defines_schedule or not key.startswith(MUTABLE_KEY_PREFIXES)):
            raise UserError(
                f"{source} was trained with {key} = {stored.get(key)}, not {current.get(key)}. Repeat that run's "
                "overrides with ckpt_path; trainer.max_epochs can change only under scheduler=auto, constant or step."
            )
    return checkpoint


def convert_lightning_checkpoint(checkpoint: dict[str, Any], source: Path, components: RunComponents) -> dict[str, Any]:
    """Add seedbed's entries for `components` to `checkpoint`, which a plain Lightning script wrote to `source`."""
    expected, actual = set(components.module.state_dict()), set(checkpoint["state_dict"])
    if expected and not expected & actual:
        raise UserError(
            f"{source} holds weights such as {min(actual, default=None)}, and the model has weights such as "
            f"{min(expected)}. Set model to the LightningModule that wrote the checkpoint."
        )
    # As in Lightning, the search for the best epoch starts again in a new directory.
    states = {key: state for key, state in checkpoint.get("callbacks", {}).items() if "best_k_models" not in state}
    epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]["total"]["processed"]
    history = {"curves": {}, "diverged": False, "seconds": 0.0, "stopped": False, "epochs": epochs}
    return checkpoint | {"identity": get_job_metadata(components), "history": history, "callbacks": states}


def import_checkpoint(source: Path, last_path: Path, components: RunComponents) -> None:
    """Save the checkpoint `source` as `last_path`, and copy the best checkpoints that it refers to.

    Lightning would discard the best epoch of a checkpoint from another directory.
    """
    checkpoint, directory = load_resume_checkpoint(source, components), last_path.parent
    directory.mkdir(parents=True, exist_ok=True)

    def relocate_file(path: str) -> str:
        name = Path(path).name
        if source != last_path and name != last_path.name and (source.parent / name).is_file():
            shutil.copyfile(source.parent / name, directory / name)
        return str(directory / name) if name and (directory / name).is_file() else path

    if checkpoint["identity"] != get_job_metadata(components):  # a changed limit requests more training
        checkpoint["history"]["stopped"] = False
    for state in checkpoint["callbacks"].values():
        if "patience" in state:
            state["patience"] = components.job.settings.get("callbacks.early_stopping.patience", state["patience"])
        if "best_k_models" in state and Path(state["dirpath"]).name == directory.name:
            for key in ("best_model_path", "kth_best_model_path", "last_model_path"):
                state[key] = str(last_path) if Path(state[key]).name == last_path.name else relocate_file(state[key])
            state["best_k_models"] = {relocate_file(path): score for path, score in state["best_k_models"].items()}
            state["dirpath"] = str(directory.resolve())
    save_signed_checkpoint(checkpoint, last_path)
