"""Hashes of each split's targets, by which the report determines which runs are comparable."""

import numpy as np
import pandas as pd

from seedbed.data.base import Data
from seedbed.training.builders import RunComponents
from seedbed.training.evaluator import Evaluation
from seedbed.utils.hashing import compute_hash

HASH_CHUNK_SIZE = 10**6  # target values


def compute_split_fingerprints(components: RunComponents, evaluations: dict[str, Evaluation]) -> dict[str, str]:
    """Return a hash of the targets of each split in `evaluations`, for the data of `components`."""
    hashes = {}
    for split, evaluation in evaluations.items():
        if (split_examples := components.data_adapter.get_examples(split)) is not None:
            examples = evaluation.prediction.examples if evaluation.prediction else split_examples
            hashes[split] = hash_examples(components.data, examples)
            continue
        # Modules that return no predictions are matched with other runs by the loader's targets.
        data_class = (components.job.config["data"] or {}).get("_target_")
        loader_hash = compute_hash(
            data_class, components.data.fingerprint, evaluation.example_count, evaluation.target_checksum
        )
        hashes[split] = hashes[f"{split}_loader"] = loader_hash
        if prediction := evaluation.prediction:
            hashes[split] = hash_examples(prediction.data, prediction.examples)
    return hashes


def hash_examples(data: Data, examples: np.ndarray) -> str:
    """Return a hash of the row identifiers and targets of `examples`, cached in `data`."""
    key = compute_hash(examples.tobytes())
    if key not in data.hash_cache:
        chunks = np.array_split(examples, 1 + len(examples) * data.spec.outputs // HASH_CHUNK_SIZE)
        row_hashes = b"".join(hash_rows(data.get_row_identifiers(chunk)) for chunk in chunks if len(chunk))
        data.hash_cache[key] = compute_hash(row_hashes, data.get_targets(examples).tobytes())
    return data.hash_cache[key]


def hash_rows(identifiers: pd.DataFrame) -> bytes:
    """Return the concatenated 64-bit hashes of the rows of `identifiers`, compared as strings."""
    # With a categorical dtype, each distinct value is converted to a string only once.
    as_text = {name: column.astype("category").cat.rename_categories(str) for name, column in identifiers.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(as_text), index=False).to_numpy().tobytes()
