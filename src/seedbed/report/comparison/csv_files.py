"""Read prediction tables from any framework, and group them by test set."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seedbed.data.readers.cells import get_natural_sort_key
from seedbed.data.readers.files import get_uncompressed_suffix
from seedbed.data.readers.tables import TABLE_SUFFIXES, Table, read_table
from seedbed.errors import UserError
from seedbed.report.formatting import format_list

COLUMNS = ("observed", "predicted")
NEGLIGIBLE_ERROR_FRACTION = 0.02
SEED_DIRECTORY_PATTERN = re.compile(r"(seed|run|version)?[-_= ]?\d+", re.IGNORECASE)


@dataclass(eq=False)
class PredictionFile:
    """The predictions of one seed. A column is numeric if all its cells are, and otherwise holds strings."""

    path: Path
    directory: Path  # of its configuration
    table: Table
    order: np.ndarray  # the row indices sorted by the id column, or in file order without one
    identifiers: np.ndarray | None
    observed: np.ndarray
    predicted: np.ndarray


def read_test_sets(directories: Sequence[Path], notes: list[str]) -> list[list[PredictionFile]]:
    """Return the prediction files under `directories`, grouped by test set. Warnings are appended to `notes`."""
    tables = {path: (table, directory) for root in directories for path, table, directory in _find_tables(root, notes)}
    has_ids = all(table.has_column("id") for table, _ in tables.values())
    test_sets: list[list[PredictionFile]] = []
    for path, (table, directory) in tables.items():
        order, identifiers = np.arange(len(table)), None
        if has_ids:
            identifiers = np.asarray(table.parse_labels("id").astype(str), dtype=str)
            order = np.argsort(identifiers, kind="stable")
            identifiers = identifiers[order]
        observed, predicted = (read_column(table, column)[order] for column in COLUMNS)
        file = PredictionFile(path, directory, table, order, identifiers, observed, predicted)
        test_set = next((files for files in test_sets if not _describe_mismatch(files[0], file)), None)
        if test_set is None:
            test_sets.append([file])
        else:
            test_set.append(file)
        notes += table.notes
    _check_test_sets(test_sets)
    return test_sets


def _find_tables(root: Path, notes: list[str]) -> Iterator[tuple[Path, Table, Path]]:
    """Yield the path, table and configuration directory of each prediction file under `root`.

    A directory such as seed1 with a single file belongs to the configuration of its parent.
    """
    root, table_count, other_tables = Path(os.path.abspath(root)), 0, []
    for name, children, files in os.walk(root):
        children[:] = [
            child for child in sorted(children, key=get_natural_sort_key) if not child.startswith((".", "__"))
        ]
        directory, tables = Path(name), {}
        for file in sorted(files, key=get_natural_sort_key):
            path = directory / file
            if file.startswith((".", "~$")) or get_uncompressed_suffix(path) not in TABLE_SUFFIXES:
                continue
            table = _read_prediction_table(path)
            if all(map(table.has_column, COLUMNS)):
                tables[path] = table
            elif any(map(table.has_column, COLUMNS)):
                raise _build_missing_columns_error(table)
            else:
                other_tables.append(table)
        is_seed_directory = len(tables) == 1 and directory != root and SEED_DIRECTORY_PATTERN.fullmatch(directory.name)
        table_count += len(tables)
        yield from (
            (path, table, directory.parent if is_seed_directory else directory) for path, table in tables.items()
        )
    if not table_count and other_tables:
        raise _build_missing_columns_error(other_tables[0])
    if not table_count:
        raise UserError(f"{root} contains no runs and no prediction files. Pass the directory of a run or a sweep.")
    if other_tables:
        names = format_list([table.name for table in other_tables])
        notes.append(f"Ignored files without the columns observed and predicted: {names}.")


def _read_prediction_table(path: Path) -> Table:
    try:
        table = read_table(path, expected=COLUMNS)
    except UserError as error:
        raise UserError(f"In {path.parent}: {error}") from None
    table.name = str(path)
    return table


def _build_missing_columns_error(table: Table) -> UserError:
    columns = ", ".join(table.columns[:10])
    return UserError(f"{table.name} needs the columns observed and predicted, and has {columns}. Rename them.")


def read_column(table: Table, column: str) -> np.ndarray:
    """Return `column` of `table` as numbers or strings. Raise a UserError if a cell is missing."""
    if table.is_numeric(column):
        try:
            values = table.parse_numbers(column)
        except UserError as error:  # its remedy names config keys, which do not apply to a report
            cause = str(error).partition(". Correct")[0].partition(". Set")[0]
            raise UserError(f"{cause}. Write plain numbers, such as 1234.5.") from None
        is_missing = np.isnan(values)
    else:
        labels = table.parse_labels(column)
        values, is_missing = np.asarray(labels.astype(str), dtype=str), labels.isna()
    if is_missing.any():
        raise UserError(
            f"{table.name}, {table.describe_row(int(is_missing.argmax()))}: {column} has no value. Every row needs one."
        )
    return values


def compare_values(a: np.ndarray, b: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """Return where `a` equals `b`, up to `tolerance` and to the digits with which either was saved."""
    if a.dtype.kind == "U" or b.dtype.kind == "U":
        return a.astype(str) == b.astype(str)
    if is_integer_valued(a) and is_integer_valued(b):
        return (a == b) | ((np.abs(a) > 2**24) & (a.astype(np.float32) == b.astype(np.float32)))
    rounding = np.maximum(get_rounding_errors(a), get_rounding_errors(b))
    return np.abs(a - b) <= tolerance + rounding + 2e-7 * np.abs(a)  # the last term is for float32


def get_rounding_errors(values: np.ndarray) -> np.ndarray:
    """Return how far each of `values` may have been rounded, judging by their decimals and significant digits."""
    values = np.abs(values.astype(float))
    magnitudes = 10.0 ** np.floor(np.log10(np.where(values > 0, values, 1e-30)))
    errors = np.zeros(len(values))
    for units, min_decimals in ((np.ones(len(values)), 0), (magnitudes, 2)):
        scaled = values / units
        for decimals in range(min_decimals, 10):
            if np.allclose(scaled, scaled.round(decimals), rtol=1e-13, atol=0):
                errors = np.maximum(errors, 0.5 * 10.0**-decimals * units)
                break
    return errors


def get_tolerance(file: PredictionFile) -> float:
    """Return a difference in observed values that is negligible relative to the errors of `file`."""
    if "U" in (file.observed.dtype.kind, file.predicted.dtype.kind):
        return 0.0
    return NEGLIGIBLE_ERROR_FRACTION * float(np.median(np.abs(file.predicted - file.observed)))


def is_integer_valued(values: np.ndarray) -> bool:
    """Return whether all `values` are integers, whatever their dtype."""
    return bool(np.all(values % 1 == 0))


def _describe_mismatch(first: PredictionFile, file: PredictionFile) -> str:
    """Describe how the test set of `file` differs from that of `first`, or return "" if it does not."""
    if len(first.observed) != len(file.observed):
        return f"it has {len(file.observed):,} rows, not {len(first.observed):,}"
    is_equal = compare_values(first.observed, file.observed, min(get_tolerance(first), get_tolerance(file)))
    if first.identifiers is not None and file.identifiers is not None:
        is_equal &= first.identifiers == file.identifiers
    return "" if is_equal.all() else f"they differ at its {file.table.describe_row(int(file.order[is_equal.argmin()]))}"


def is_reordering(first: PredictionFile, second: PredictionFile) -> bool:
    """Return whether the files `first` and `second` hold the same observed values, in any order."""
    if len(first.observed) != len(second.observed):
        return False
    return bool(compare_values(np.sort(first.observed), np.sort(second.observed)).all())


def _check_test_sets(test_sets: Sequence[list[PredictionFile]]) -> None:
    """Raise a UserError if a configuration spans several `test_sets`, or matches none of its siblings."""
    for files in sorted(test_sets, key=len):
        directories = {file.directory for file in files}
        for other in (other for others in test_sets if others is not files for other in others):
            is_sibling = other.directory.parent == files[0].directory.parent
            if other.directory in directories or (
                is_sibling and (len(directories) == 1 or is_reordering(files[0], other))
            ):
                mismatch = _describe_mismatch(other, files[0])
                raise UserError(
                    f"{files[0].path} does not have the test rows of {other.path}: {mismatch}. "
                    "Save the same rows in the same order, or with an id column in every file."
                )
