"""The file of a run's fitted baselines: arrays and JSON in one .npz, with no pickle and no reference to code."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.data.base import Data
from seedbed.errors import UserError

BASELINES_FILE = "baselines.npz"


@dataclass
class StoredBaseline:
    """The `state` of a fitted baseline, whose class is the one that `Data.baselines` returns under `name`."""

    name: str
    state: dict[str, Any]

    def predict(self, data: Data, examples: np.ndarray) -> np.ndarray:
        """Return the predictions for `examples` of `data`, as `Baseline.predict` does, clipped to the target range."""
        baseline = data.baselines().get(self.name)
        if baseline is None:
            raise UserError(f"{type(data).__name__} no longer has the baseline {self.name}. Train again.")
        baseline.load_state_dict(self.state)
        return data.clip_predictions(np.array(baseline.predict(examples)))


def serialize_states(states: dict[str, dict[str, Any]]) -> bytes:
    """Return the content of the file for `states`, by baseline name. A shared array is written once."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[int, str] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"A baseline's state must hold only arrays and plain containers, got {type(value).__name__}."
            )
        name = names.setdefault(id(value), f"array_{len(names)}")
        arrays[name] = value
        return {"__array__": name}

    index = np.frombuffer(json.dumps(states, default=encode_value).encode(), np.uint8)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, index=index, **arrays)
    return file.getvalue()


def load_baselines(run_directory: Path) -> dict[str, StoredBaseline]:
    """Return the baselines stored in `run_directory` by name, or none if the run has no baselines file."""
    path = Path(run_directory) / BASELINES_FILE
    if not path.is_file():
        return {}
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        states = json.loads(
            arrays["index"].tobytes(),
            object_hook=lambda node: arrays[node["__array__"]] if "__array__" in node else node,
        )
        return {name: StoredBaseline(name, state) for name, state in states.items()}
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError, AttributeError, OSError) as error:
        raise UserError(f"{path} is damaged. Copy it again, or train again.") from error
