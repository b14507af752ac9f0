"""Arrays from .npy and .npz files."""

import zipfile
from pathlib import Path

import numpy as np

from seedbed.data.readers.files import require_file, translate_read_errors
from seedbed.errors import UserError
from seedbed.utils.limits import require_memory

_ALIASES = {"x_train": "x", "y_train": "y", "groups_train": "groups", "x_valid": "x_val", "y_valid": "y_val"}
_KEYS = ("x", "y", "groups", "x_val", "y_val", "x_test", "y_test")
_SAVE_HINT = "Save it with numpy.savez(path, x=x, y=y)."


def read_arrays(path: Path, labelled: bool = True) -> dict[str, np.ndarray]:
    """Return x, y and any of groups, x_val, y_val, x_test and y_test from `path`. If not `labelled`, x suffices."""
    path = require_file(Path(path))
    arrays = _load_arrays(path)
    required_keys = ["x"]
    if labelled:
        required_keys.append("y")
        for pair in (["x_val", "y_val"], ["x_test", "y_test"]):
            if any(key in arrays for key in pair):
                required_keys += pair
    for key in required_keys:
        if key not in arrays:
            raise UserError(f"{path.name} has no array '{key}'. {_SAVE_HINT}")
    for key, array in arrays.items():
        if key.startswith("x") or labelled:
            _validate_array(key, array, arrays, path.name)
    return arrays


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    with translate_read_errors(path, "NumPy arrays", zipfile.BadZipFile):
        try:
            content = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(content, np.ndarray):
                require_memory(2 * content.nbytes, path.name, "Use fewer examples.")
                return {"x": np.array(content)}
            with content:
                size = sum(member.file_size for member in content.zip.infolist())
                require_memory(2 * size, path.name, "Use fewer examples, or float32.")
                keys = {name: _ALIASES.get(name.lower(), name.lower()) for name in content}
                names_by_key = {key: name for name, key in keys.items() if key in _KEYS}
                if len(names_by_key) < sum(key in _KEYS for key in keys.values()):
                    raise UserError(f"{path.name} has two names for one array: {', '.join(keys)}. Keep one.")
                if "x" not in names_by_key:
                    raise UserError(f"{path.name} has no array 'x', only: {', '.join(keys)}. {_SAVE_HINT}")
                return {key: content[names_by_key[key]] for key in _KEYS if key in names_by_key}
        except ValueError as error:
            raise UserError(
                f"{path.name} is corrupt, or is not an .npz of plain arrays. Python objects are never "
                f"loaded: convert them with astype(float) or astype(str). {_SAVE_HINT}"
            ) from error


def _validate_array(key: str, array: np.ndarray, arrays: dict[str, np.ndarray], name: str) -> None:
    def create_error(problem: str) -> UserError:
        return UserError(f"{name}: '{key}' {problem}.")

    is_input = key.startswith("x")
    if array.dtype.kind not in ("biuf" if is_input else "biufUS"):
        raise create_error(f"has type {array.dtype}. Convert it to real numbers")
    if array.ndim == 0 or array.size == 0:
        raise create_error(f"has shape {array.shape}. It needs one row per example")
    if key == "groups" and array.ndim != 1:
        raise create_error(f"has shape {array.shape}. Give one group per example")
    input_key, train_key = "x", key
    if key != "groups":  # y_val has the rows of x_val, and otherwise the shape and type of y
        input_key, train_key = f"x{key[1:]}", key[0]
    if len(array) != len(arrays[input_key]):
        raise create_error(f"has {len(array):,} rows and '{input_key}' has {len(arrays[input_key]):,}. Make them match")
    if array.shape[1:] != arrays[train_key].shape[1:]:
        raise create_error(f"has shape {array.shape} and '{train_key}' {arrays[train_key].shape}. Only rows may differ")
    if (array.dtype.kind in "US") != (arrays[train_key].dtype.kind in "US"):
        raise create_error(f"has type {array.dtype} and '{train_key}' {arrays[train_key].dtype}. Make them match")
    if array.dtype.kind == "f":
        is_invalid = np.isinf(array) if is_input else ~np.isfinite(array)
        is_invalid_row = is_invalid.reshape(len(array), -1).any(axis=1)
        if is_invalid_row.any():
            description = "infinite. Use NaN for a missing value" if is_input else "NaN or infinite. Drop that example"
            raise create_error(f"at index {is_invalid_row.argmax()} is {description}")
