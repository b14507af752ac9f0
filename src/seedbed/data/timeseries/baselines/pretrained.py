"""Chronos-2 (Ansari et al., 2025) as a zero-shot baseline."""

from functools import cache
from typing import Any

import numpy as np
import torch

from seedbed.data.timeseries.dataset import ForecastDataset
from seedbed.errors import UserError, import_extra
from seedbed.utils.inference_device import map_batches

MIN_CONTEXT_LENGTH, MAX_CONTEXT_LENGTH = 512, 2048  # inference time grows with the context
BATCH_SIZE = 32


@cache
def load_pipeline(model_name: str) -> Any:
    """Return the Chronos-2 pipeline of `model_name`, a hub name or a directory, on the CPU."""
    chronos = import_extra("chronos")
    import_extra("transformers", "chronos").utils.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            return chronos.Chronos2Pipeline.from_pretrained(model_name, device_map="cpu")
    except (OSError, ValueError, AssertionError) as error:
        raise UserError(
            f"data.pretrained={model_name} cannot be loaded ({str(error).splitlines()[0]}). "
            "Check the name and the connection, or give a directory."
        ) from error


def forecast_with_chronos(dataset: ForecastDataset, origins: np.ndarray, model_name: str) -> np.ndarray:
    """Return the median forecasts (n, horizon) of `model_name` from `origins`, each series of `dataset` separately."""
    pipeline, series, covariates = load_pipeline(model_name), dataset.series, dataset.covariates
    seasons = [season for season in dataset.fitted["seasons"] if 2 * season <= MAX_CONTEXT_LENGTH]
    context_length = int(np.clip(4 * max([*seasons, dataset.horizon]), MIN_CONTEXT_LENGTH, MAX_CONTEXT_LENGTH))
    starts = np.maximum(origins - context_length, series.first_row[origins])
    future = {covariate.name: covariate.values for covariate in covariates.future}
    past = {name: covariates.by_name[name] for name in dataset.schema.past if name in covariates.by_name} | future
    target_rows = series.get_target_rows(origins)

    def build_input(index: int) -> dict[str, Any]:
        history_rows = slice(starts[index], origins[index])
        return {
            "target": series.values[history_rows],
            "past_covariates": {name: convert_codes(values[history_rows]) for name, values in past.items()},
            "future_covariates": {name: convert_codes(values[target_rows[index]]) for name, values in future.items()},
        }

    def forecast_batch(indices: np.ndarray, device: torch.device) -> np.ndarray:
        inputs = [build_input(index) for index in indices]  # the pipeline moves them to its model's device
        quantiles, _ = pipeline.predict_quantiles(inputs, prediction_length=dataset.horizon, quantile_levels=[0.5])
        return torch.cat(quantiles)[:, :, 0].cpu().numpy()

    predicted = np.empty((len(origins), dataset.horizon))
    by_length = np.argsort(origins - starts, kind="stable")  # minimizes padding
    batches = np.split(by_length, range(BATCH_SIZE, len(origins), BATCH_SIZE))
    for indices, forecasts in zip(batches, map_batches(pipeline.model, forecast_batch, batches), strict=True):
        predicted[indices] = forecasts
    return predicted


def convert_codes(values: np.ndarray) -> np.ndarray:
    """Return integer `values` as strings, which Chronos treats as categories, and floats unchanged."""
    return values.astype(str) if values.dtype.kind == "i" else values
