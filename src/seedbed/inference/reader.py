"""Loading a new input for trained models, and predicting it with one network or baseline."""

import copy
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from seedbed.baselines.stored import load_baselines
from seedbed.data.base import Data, Source, map_nested
from seedbed.errors import UserError
from seedbed.inference.selection import ModelReference
from seedbed.results.runs import read_run
from seedbed.tasks.quantile import Quantile
from seedbed.training.artifacts.checkpoint import TrainedModel
from seedbed.training.scoring import Prediction
from seedbed.utils.hashing import compute_hash

InputSource: TypeAlias = pd.DataFrame | str | PathLike | Sequence[str | PathLike]

DIFFERENT_EXAMPLES_MESSAGE = "These runs build different examples from this input. Evaluate one run at a time."


class InputReader:
    """Loads one input for many models, once for all that share their data config and fitted state.

    Args:
        load: Loads the input into a copy of a model's DataModule, and returns its example indices.
        cached_references: The models whose predictions are needed more than once.
    """

    def __init__(self, load: Callable[[Data], np.ndarray], cached_references: Sequence[ModelReference] = ()) -> None:
        self.load = load
        self.prediction_cache: dict[ModelReference, Prediction | None] = dict.fromkeys(cached_references)
        self.data_cache: dict[str, tuple[Data, np.ndarray]] = {}
        self.example_mask: np.ndarray | None = None  # if set, only these examples are returned

    @property
    def notes(self) -> list[str]:
        """The distinct messages from loading the input."""
        return list(dict.fromkeys(message for data, _ in self.data_cache.values() for message in data.messages))

    def read_examples(self, model: TrainedModel) -> tuple[Data, np.ndarray]:
        """Return a copy of the DataModule of `model` that has loaded the input, and the example indices."""
        data = model.components.data
        if not model.components.data_adapter.can_read_new_inputs:
            raise UserError(
                "This run read its data through your own DataModule, so seedbed cannot read new inputs for it. "
                "In Python, seedbed.load(RUN).module is the trained LightningModule."
            )
        fitted = map_nested(data.fitted, np.ndarray, lambda values: compute_hash(values.tobytes()))
        key = compute_hash(model.components.job.config["data"], fitted, bool(data.batch_adapter))
        if key not in self.data_cache:
            data = copy.copy(data)
            data.messages = []
            self.data_cache[key] = data, self.load(data)
        data, examples = self.data_cache[key]
        if self.example_mask is None:
            return data, examples
        if len(self.example_mask) != len(examples):
            raise UserError(DIFFERENT_EXAMPLES_MESSAGE)
        return data, examples[self.example_mask]

    def predict(self, model: TrainedModel, reference: ModelReference) -> Prediction:
        """Predict the input with the network of `model`, or with its baseline if `reference` names one."""
        if prediction := self.prediction_cache.get(reference):
            return prediction
        data, examples = self.read_examples(model)
        if reference.baseline:
            prediction = predict_with_baseline(model, reference, data, examples)
        else:
            try:
                prediction = model.predict(data, examples)
            except RuntimeError as error:
                raise UserError(f"The model expects examples of shape {data.spec.shape}: {error}") from error
        if reference in self.prediction_cache:
            self.prediction_cache[reference] = prediction
        return prediction


def predict_with_baseline(
    model: TrainedModel, reference: ModelReference, data: Data, examples: np.ndarray
) -> Prediction:
    """Predict `examples` of `data` with the stored baseline `reference`, in the format of the task of `model`."""
    run_directory, name, task = reference.checkpoint.parent, reference.baseline, model.components.task
    baseline = load_baselines(run_directory).get(name)
    if baseline is None or task is None:
        raise UserError(f"{run_directory} does not hold the fitted baseline {name}. Train again, or --use a network.")
    values = baseline.predict(data, examples)
    if isinstance(task, Quantile):
        (offsets,) = read_run(run_directory).read_arrays(f"offsets/{name}").values()
        return Prediction(task, data, examples, task.add_offsets(data, examples, values, offsets))
    return Prediction(task, data, examples, (task.from_baseline(data, {"new": values}) or {"new": values})["new"])


def resolve_source(inputs: InputSource) -> Source:
    """Return `inputs` as a DataFrame or a list of paths. Raise a UserError if a path does not exist."""
    if isinstance(inputs, pd.DataFrame):
        return inputs
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Pass files, directories or a DataFrame.")
    return paths
