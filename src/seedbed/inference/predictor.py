"""`Predictor`, which `seedbed.load` returns: predictions and prediction intervals for new inputs."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from lightning import LightningModule

from seedbed.errors import UserError
from seedbed.inference.reader import InputReader, InputSource, resolve_source
from seedbed.inference.selection import select_models
from seedbed.results.outcomes import load_ensemble_outcomes
from seedbed.stats.prediction_intervals import DEFAULT_CONFIDENCE_LEVEL, fit_calibrations, get_tail_probabilities
from seedbed.tasks.quantile import Quantile
from seedbed.training.artifacts.checkpoint import load_model
from seedbed.training.artifacts.prediction_tables import build_prediction_table
from seedbed.training.intervals import build_interval_state, compute_quantile_bounds
from seedbed.training.scoring import Prediction


class Predictor:
    """Predicts with a run's network, a sweep's blend, or a named leaderboard entry.

    `description` says which models are used, and `notes` holds the messages about the inputs of the last call.

    Args:
        path: A model.ckpt, a run directory or a sweep directory.
        trust_code: Whether a checkpoint from another user or machine may import code outside seedbed.
        use: The name of a leaderboard entry. By default, the blend or else the best configuration.
    """

    def __init__(self, path: str | PathLike, trust_code: bool = False, use: str | None = None) -> None:
        self.selection = select_models(Path(path), use)
        self.description = self.selection.description
        self.notes: list[str] = []
        checkpoints = dict.fromkeys(reference.checkpoint for reference in self.selection.references)
        self.models = {checkpoint: load_model(checkpoint, trust_code) for checkpoint in checkpoints}

    def predict(
        self,
        inputs: InputSource,
        every_window: bool = False,
        level: float | None = None,
        quantiles: Sequence[float] = (),
    ) -> pd.DataFrame:
        """Return each series' next dates, each machine's remaining useful life, or each example's label or value.

        Args:
            inputs: Paths or a DataFrame.
            every_window: Predict from every time step, instead of only the last.
            level: The coverage of the prediction interval from `lower` to `upper`.
            quantiles: Probabilities, each of which adds a column such as `q0.8`.
        """
        columns = get_quantile_columns(level, quantiles)
        source = resolve_source(inputs)
        reader = InputReader(lambda data: data.load_unlabelled(source, every_window))
        prediction = self.predict_average(reader)
        self.notes = reader.notes
        if level is None and self.intervals:
            columns = get_quantile_columns(DEFAULT_CONFIDENCE_LEVEL, quantiles)
        bounds = self.predict_quantiles(prediction, list(columns.values())) if columns else []
        extra_columns = dict(zip(columns, bounds, strict=True))
        return build_prediction_table(prediction, include_observed=False, extra_columns=extra_columns)

    def predict_average(self, reader: InputReader) -> Prediction:
        """Return the weighted average of the selected models' predictions for the input of `reader`."""
        first, total = None, np.zeros(())
        for reference in self.selection.references:
            prediction = reader.predict(self.models[reference.checkpoint], reference)
            name = reference.baseline or reference.checkpoint
            if not np.isfinite(prediction.values).all():
                raise UserError(f"{name} predicts NaN or infinity here. Check the input, or --use another entry.")
            first = first or prediction
            if not has_same_rows(first, prediction):
                raise UserError(f"{name} predicts other rows than the rest of the blend. Select one entry with --use.")
            total = total + reference.weight * prediction.values.astype(float)
        assert first is not None
        if len(self.selection.references) == 1:
            return first
        # The weights sum to 1 only up to rounding, which must not move a value out of the target's range.
        total = first.data.clip_predictions(total) if first.task.name == "regression" else total
        return Prediction(first.task, first.data, first.examples, total)

    @cached_property
    def intervals(self) -> dict | None:
        """The prediction interval state. An ensemble is calibrated on the errors of its average."""
        components, references = self.selection.ensemble_components, self.selection.references
        if components and (outcomes := load_ensemble_outcomes(components)):
            return build_interval_state(fit_calibrations(outcomes))
        states = [None if model.baseline else self.models[model.checkpoint].intervals for model in references]
        if len(states) == 1:
            return states[0]
        widths = [state["widths"] for state in states if state and "widths" in state]  # of symmetric intervals
        if len(widths) < len(states):
            return None
        return {"level": DEFAULT_CONFIDENCE_LEVEL, "widths": np.mean(widths, axis=0)}

    def predict_quantiles(self, prediction: Prediction, probabilities: list[float]) -> list[np.ndarray]:
        """Return an array of shape (examples, outputs) around `prediction` for each of `probabilities`."""
        task, values = prediction.task, prediction.values
        if isinstance(task, Quantile):
            return [interpolate_quantile(values, task.quantiles, probability) for probability in probabilities]
        if task.target_kind != "regression":
            raise UserError("--level and --quantiles apply to regression, but this model predicts classes. Omit them.")
        if not self.intervals:
            raise UserError("This model has no intervals, as it had too few validation errors. Increase data.val_size.")
        return compute_quantile_bounds(self.intervals, prediction.data, prediction.examples, values, probabilities)

    @property
    def module(self) -> LightningModule:
        """The trained LightningModule of the first network."""
        networks = [reference for reference in self.selection.references if not reference.baseline]
        if not networks:
            raise UserError(f"The selection contains no network. {self.description}")
        return self.models[networks[0].checkpoint].components.module


def get_quantile_columns(level: float | None, quantiles: Sequence[float]) -> dict[str, float]:
    """Return the probability of each column: `lower` and `upper` for `level`, and one for each of `quantiles`."""
    for value in (*([] if level is None else [level]), *quantiles):
        if not (isinstance(value, Real) and 0 < float(value) < 1):
            raise UserError(f"Invalid level or quantile {value}: expected a number between 0 and 1, such as 0.8.")
    columns = {} if level is None else dict(zip(("lower", "upper"), get_tail_probabilities(level), strict=True))
    return columns | {f"q{probability:g}": probability for probability in sorted(quantiles)}


def interpolate_quantile(values: np.ndarray, quantiles: Sequence[float], probability: float) -> np.ndarray:
    """Interpolate `values` (examples, outputs, quantiles) at `probability`, which must lie within `quantiles`."""
    if not quantiles[0] - 1e-9 <= probability <= quantiles[-1] + 1e-9:
        raise UserError(
            f"This model predicts the quantiles {quantiles[0]:g} to {quantiles[-1]:g}, and not {probability:g}. "
            f"Train it with {probability:g} in task.quantiles."
        )
    return values @ np.array([np.interp(probability, quantiles, basis) for basis in np.eye(len(quantiles))])


def has_same_rows(first: Prediction, second: Prediction) -> bool:
    """Return whether the predictions `first` and `second` have the same shape and row identifiers."""
    if first.values.shape != second.values.shape:
        return False
    if first.data is second.data:
        return True
    return first.data.get_row_identifiers(first.examples).equals(second.data.get_row_identifiers(second.examples))
