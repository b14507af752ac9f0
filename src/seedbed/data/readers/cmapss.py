"""NASA's C-MAPSS turbofan files: no header, columns separated by spaces."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.data.readers.files import detect_encoding, read_bytes, require_file, translate_read_errors
from seedbed.errors import UserError

COLUMNS = ["unit", "cycle", *(f"setting_{i}" for i in range(1, 4)), *(f"sensor_{i}" for i in range(1, 22))]


def read_cmapss(directory: Path, subset: str) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Return the training rows, the test rows and the test engines' RUL of `subset` in `directory`."""
    train, test = (require_file(Path(directory, f"{kind}_{subset}.txt")) for kind in ("train", "test"))
    train_engines, test_engines = read_engines(train), read_engines(test)
    return train_engines, test_engines, read_rul(test, test_engines["unit"].nunique())


def is_headerless(path: Path) -> bool:
    """Return whether `path` starts with space-separated numbers, as NASA's files do."""
    return re.match(rb"\s*\d+[ \t]+\d+[ \t]", read_bytes(require_file(path))) is not None


def read_rul(test_path: Path, engine_count: int) -> np.ndarray:
    """Return the remaining useful life of `engine_count` engines, from the RUL file beside `test_path`."""
    rul_path = require_file(test_path.with_name(test_path.name.replace("test_", "RUL_", 1)))
    remaining = _read_numbers(rul_path, ["remaining"], integer_count=1)["remaining"].to_numpy(copy=True)
    if len(remaining) != engine_count:
        raise UserError(
            f"{rul_path} has {len(remaining)} values, but {test_path.name} has {engine_count} "
            "engines. One is truncated or from another subset: download both again."
        )
    return remaining


def read_engines(path: Path) -> pd.DataFrame:
    """Return the rows of `path`, sorted by unit and cycle. Raise UserError unless the cycles are consecutive."""
    path = require_file(path)
    frame = _read_numbers(path, COLUMNS, integer_count=2).sort_values(["unit", "cycle"], kind="stable")
    is_gap = frame.groupby("unit")["cycle"].diff().fillna(1) != 1
    if is_gap.any():
        line = is_gap.idxmax()
        raise UserError(
            f"{path}, line {line}: engine {frame.at[line, 'unit']} skips or repeats a cycle at "
            f"{frame.at[line, 'cycle']}. Download the file again."
        )
    return frame.reset_index(drop=True)


def _read_numbers(path: Path, columns: list[str], integer_count: int) -> pd.DataFrame:
    """Return the `columns` of `path`, indexed by line. The first `integer_count` are non-negative integers."""
    raw = read_bytes(path)
    lines = io.TextIOWrapper(io.BytesIO(raw), detect_encoding(raw, path.name, None))
    with translate_read_errors(path, "a C-MAPSS file", ValueError):
        cells = pd.read_csv(lines, sep=r"\s+", names=range(len(columns) + 1), skip_blank_lines=False, low_memory=False)
    if cells.empty or not isinstance(cells.index, pd.RangeIndex):  # pandas uses extra cells as the index
        raise UserError(f"{path} does not have {len(columns)} numbers per line. Download it again.")
    cells = cells.set_axis(cells.index + 1).dropna(how="all")
    has_extra_cell = cells.pop(len(columns)).notna()
    frame = cells.apply(pd.to_numeric, errors="coerce").astype(float).set_axis(columns, axis="columns")
    integers = frame.iloc[:, :integer_count]
    is_invalid = has_extra_cell | ~np.isfinite(frame).all(axis=1) | ((integers % 1 != 0) | (integers < 0)).any(axis=1)
    if is_invalid.any():
        raise UserError(
            f"{path}, line {is_invalid.idxmax()}: expected {len(columns)} numbers, separated by spaces. "
            "The file is corrupt or truncated: download it again."
        )
    return frame.astype(dict.fromkeys(columns[:integer_count], np.int64))
