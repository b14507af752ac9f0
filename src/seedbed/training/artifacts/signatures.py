"""signatures.npz: a few values of each example, by which `seedbed evaluate` recognises a run's training data.

Values are stored instead of hashes, as a hash does not survive rounding or re-encoding. They are compared with
values that a later release computes, so a change to a projection or to `Images.signatures` needs a new file name.
"""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from seedbed.data.base import Data
from seedbed.training.job import Job
from seedbed.utils.storage import write_atomically

if TYPE_CHECKING:
    from seedbed.data.text.tokens import Tokens

SIGNATURES = "signatures.npz"
MAX_COLUMN_COUNT = 16  # columns of a table or an array that are stored as they are
MAX_SENSOR_COUNT = 8
SKETCH_WIDTH = 32  # dimensions of the random projection that replaces a wider input
BIGRAM_BUCKET_COUNT = 2**16
CHUNK_SIZE = 256  # examples
WINDOW_LENGTH = 16  # consecutive values that identify a time series
WINDOWS_PER_SERIES = 8


@dataclass
class Signatures:
    """One row for each example, each row of a fleet's table, or each sampled window of a time series."""

    values: np.ndarray  # (rows, columns), with NaN for a missing value
    groups: np.ndarray  # rows with the same group ID are not independent
    is_categorical: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # by column; empty for a sketch
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, str))  # the names of a table's stored columns
    targets: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    times: np.ndarray = field(default_factory=lambda: np.zeros(0))  # empty unless the data is ordered in time
    group_columns: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    group_hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint64))  # (group_columns, rows)
    is_trained: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # whether it was trained or tuned on


def write_signatures(data: Any, job: Job) -> None:
    """Store the signatures of `data`, the object that is saved in model.ckpt, in the directory of `job`.

    They are computed once for each loaded data set. Further runs get a hard link, or else a copy.
    """
    if not isinstance(data, Data) or type(data).load_labelled is Data.load_labelled:
        return
    path, key = job.run_directory / SIGNATURES, f"signatures/{job.config['refit']}"
    source = Path(data.hash_cache.get(key, path))
    with write_atomically(path) as temporary_path:
        if key in data.hash_cache and source.is_file():
            try:
                os.link(source, temporary_path)
            except OSError:
                temporary_path.write_bytes(source.read_bytes())
        else:
            signatures = compute_training_signatures(data, includes_test=job.config["refit"] == "all")
            np.savez_compressed(temporary_path, **vars(signatures))
    data.hash_cache[key] = str(path.absolute())


def read_signatures(run_directory: Path) -> Signatures | None:
    """Return the signatures in `run_directory`, or None if the file is missing or damaged."""
    try:
        with np.load(run_directory / SIGNATURES) as stored:
            return Signatures(**{entry.name: stored[entry.name] for entry in fields(Signatures)})
    except (OSError, ValueError, EOFError, KeyError, BadZipFile, zlib.error):
        return None


def compute_training_signatures(data: Any, includes_test: bool) -> Signatures:
    """Return the signatures of `data` after `load()`. `includes_test` says whether a refit used the test split."""
    if data.kind == "forecast":
        signatures = sample_series_windows(data)
    else:
        trained = np.concatenate([rows for split, rows in data.splits.items() if includes_test or split != "test"])
        if data.kind == "remaining_life":
            signatures = compute_fleet_signatures(data)
            signatures.is_trained = np.isin(data.panel.series, data.panel.series[trained])
        else:
            examples = np.unique(np.concatenate(list(data.splits.values())))
            signatures = compute_example_signatures(data, examples)
            signatures.is_trained = np.isin(examples, trained)
    with np.errstate(over="ignore"):
        signatures.values, signatures.targets = (
            array.astype(np.float32) for array in (signatures.values, signatures.targets)
        )
    return signatures


def compute_example_signatures(data: Any, examples: np.ndarray, columns: list[str] | None = None) -> Signatures:
    """Return the signatures of `examples`. For a table, `columns` are the columns that training stored."""
    targets = data.get_targets(examples).reshape(len(examples), -1)
    groups = data.group_ids(examples).reshape(len(examples), -1)[:, 0]
    signatures = Signatures(np.zeros(0), pd.factorize(groups)[0].astype(np.int32), targets=targets[:, :2].astype(float))
    if hasattr(data, "raw_columns"):
        set_table_values(signatures, {name: values[examples] for name, values in data.raw_columns.items()}, columns)
    elif data.kind == "images":
        signatures.values = project_examples(lambda rows: data.signatures[rows], examples)
    elif data.kind == "text":
        signatures.values = project_bigrams(data.tokens)[examples]
    elif data.kind == "arrays" and data.x[0].numel() <= MAX_COLUMN_COUNT:
        mean, sd = (moment[:, None, None] if data.x.ndim == 4 else moment for moment in data.fitted["x"])
        signatures.values = (data.x.numpy()[examples] * sd + mean).reshape(len(examples), -1)
        signatures.is_categorical = np.zeros(signatures.values.shape[1], bool)
    elif data.kind in ("arrays", "recordings"):
        signatures.values = project_examples(lambda rows: data.x.numpy()[rows], examples)
    else:
        signatures.values = project_examples(lambda rows: data.gather(torch.from_numpy(rows))["x"].numpy(), examples)

    if (times := getattr(data, "times", None)) is not None:
        signatures.times = np.asarray(times, float)[examples]
    if group_keys := getattr(data, "group_keys", None):
        signatures.group_columns = np.array(list(group_keys), str)
        signatures.group_hashes = np.array([hash_names(np.asarray(names)[examples]) for names in group_keys.values()])
    return signatures


def set_table_values(signatures: Signatures, table: Mapping[str, np.ndarray], columns: list[str] | None) -> None:
    """Keep `columns` of `table`, by default those with the most distinct values, and one hash of all others."""
    if columns is None:
        columns = sorted(table, key=lambda name: -len(pd.unique(table[name][:10_000])))[:MAX_COLUMN_COUNT]
    is_categorical = {name: values.dtype.kind not in "biuf" for name, values in table.items()}
    numbers = {name: hash_names(values) % 2**24 if is_categorical[name] else values for name, values in table.items()}
    values, flags = [numbers.pop(name) for name in columns], [is_categorical[name] for name in columns]
    if numbers:
        others = pd.DataFrame(np.array(list(numbers.values()), np.float32).T + 0.0)  # + 0.0 turns -0.0 into 0.0
        values.append(pd.util.hash_pandas_object(others, index=False).to_numpy() % 2**24)
        flags.append(True)
    signatures.values, signatures.is_categorical = np.array(values, float).T, np.array(flags)
    signatures.columns = np.array(columns, str)


def hash_names(names: np.ndarray) -> np.ndarray:
    """Return a hash of each of `names`, and 0 for an empty one. "007", "7" and "7.0" are equal, as are "a" and "A"."""
    codes, distinct = pd.factorize(np.asarray(names, object), use_na_sentinel=False)
    text = pd.Series([str(name) for name in distinct], dtype="str").str.strip().str.casefold()
    text = text.str.replace(r"^0*(\d+?)(?:\.0*)?$", r"\1", regex=True)
    return np.where(text == "", 0, pd.util.hash_array(text.to_numpy(object)))[codes].astype(np.uint64)


def build_projection(width: int) -> np.ndarray:
    """Return a fixed random matrix of `width` rows. Unlike a Generator's, a RandomState's stream never changes."""
    return np.random.RandomState(0).standard_normal((width, SKETCH_WIDTH)) / np.sqrt(width)


def project_examples(read_inputs: Callable[[np.ndarray], np.ndarray], examples: np.ndarray) -> np.ndarray:
    """Return a random projection, which preserves distances, of what `read_inputs` gives for `examples`."""
    projection, chunks = np.zeros((0, 0)), []
    for start in range(0, len(examples), CHUNK_SIZE):
        inputs = read_inputs(examples[start : start + CHUNK_SIZE])
        inputs = np.nan_to_num(inputs.reshape(len(inputs), -1))
        inputs = inputs[:, :: 1 + inputs.shape[1] // 2**16]
        if len(projection) != inputs.shape[1]:
            projection = build_projection(inputs.shape[1])
        chunks.append(inputs @ projection)
    return np.concatenate(chunks)


def project_bigrams(tokens: "Tokens") -> np.ndarray:
    """Return a random projection, of unit length, of the word pairs of each text in `tokens`."""
    words = pd.util.hash_array(tokens.words.to_numpy(object)).astype(np.uint32)[tokens.ids]
    previous = np.roll(words, 1)
    starts = tokens.offsets[:-1]
    previous[starts[starts < len(words)]] = 0
    buckets = (words + 31 * previous) % BIGRAM_BUCKET_COUNT
    shape = len(starts), BIGRAM_BUCKET_COUNT
    counts = sparse.csr_array((np.ones(len(words), np.float32), buckets, tokens.offsets), shape=shape)
    sketches = counts @ build_projection(BIGRAM_BUCKET_COUNT).astype(np.float32)
    return sketches / np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1e-12)


def compute_fleet_signatures(data: Any, columns: list[str] | None = None) -> Signatures:
    """Return the readings of each row of the run-to-failure `data`. `columns` are the sensors that training stored."""
    panel = data.panel
    if columns is None:
        columns = sorted(data.fitted["sensors"], key=lambda name: -panel.values[name].nunique())[:MAX_SENSOR_COUNT]
    return Signatures(
        panel.values[columns].to_numpy(float),
        panel.series.astype(np.int32),
        is_categorical=np.zeros(len(columns), bool),
        columns=np.array(columns, str),
        times=np.asarray(data.fleet.clock, float),
        group_columns=np.array(["unit"]),
        group_hashes=hash_names(np.array(panel.get_series_names(), object))[panel.series][None],
    )


def sample_series_windows(data: Any) -> Signatures:
    """Return evenly spaced windows of each series of the forecasting `data`, by which a renamed one is recognised."""
    first_rows, lengths = data.panel.get_first_rows(), np.bincount(data.panel.series)
    offsets = np.maximum(lengths - WINDOW_LENGTH, 0)[:, None] * np.linspace(0, 1, WINDOWS_PER_SERIES)
    return get_series_windows(data, np.unique(first_rows[:, None] + offsets.astype(int)))


def get_series_windows(data: Any, starts: np.ndarray) -> Signatures:
    """Return the windows of `data` that begin at the rows `starts`, without nearly constant windows."""
    series = data.panel.series
    rows = np.minimum(starts[:, None] + np.arange(WINDOW_LENGTH), len(series) - 1)
    values = np.where(series[rows] == series[starts, None], data.dataset.series.values[rows], np.nan)
    varies = (np.abs(np.diff(values)) > 0).sum(1) >= WINDOW_LENGTH // 2
    starts = starts[varies]
    return Signatures(
        values[varies],
        series[starts].astype(np.int32),
        is_categorical=np.zeros(WINDOW_LENGTH, bool),
        times=data.dataset.series.get_numeric_times(starts),
    )
