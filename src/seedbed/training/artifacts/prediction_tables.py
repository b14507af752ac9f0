"""Building the table of predictions, and writing it as CSV or Parquet."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.results.files import PREDICTIONS
from seedbed.results.outputs import downcast_to_float32
from seedbed.training.scoring import Prediction
from seedbed.utils.storage import write_atomically

FORMULA_PATTERN = re.compile(r"(?![+-]?\d*\.?\d+$)[=+\-@\t\r]")  # a spreadsheet formula, but not a signed number
MAX_CSV_ROWS = 1_000_000  # approximately the row limit of spreadsheets
ROW_CHUNK_SIZE = 250_000


def build_prediction_table(
    prediction: Prediction, include_observed: bool, extra_columns: Mapping[str, np.ndarray] | None = None
) -> pd.DataFrame:
    """Return `prediction` as a table, with `extra_columns` such as `lower` and `upper`.

    `include_observed` adds the targets, and drops the rows whose target is unknown.
    """
    columns = prediction.task.columns(prediction.data, prediction.examples, prediction.values)
    columns |= {name: values.ravel() for name, values in (extra_columns or {}).items()}
    if not include_observed:
        del columns["observed"]
    identifiers = prediction.data.get_row_identifiers(prediction.examples)
    identifiers = identifiers.rename(columns=lambda name: f"{name}_id" if name in columns else name)
    table = pd.concat([identifiers, pd.DataFrame(columns)], axis=1)
    if include_observed and table["observed"].hasnans:
        return table.dropna(subset="observed").reset_index(drop=True)
    return table


def escape_formulas(names: pd.Series) -> pd.Series:
    """Return `names` as strings, with an apostrophe before each that a spreadsheet would evaluate as a formula."""
    names = names.astype(str)
    formulas = {name: f"'{name}" for name in names.unique() if isinstance(name, str) and FORMULA_PATTERN.match(name)}
    return names.replace(formulas) if formulas else names


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically, with formulas escaped."""
    table = table.apply(lambda column: column if column.dtype.kind in "iuf" else escape_formulas(column))
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, header=list(escape_formulas(pd.Series(table.columns))))


def write_test_table(test: Prediction, extra_columns: Mapping[str, np.ndarray], run_directory: Path) -> None:
    """Write `test` and `extra_columns` to predictions.csv in `run_directory`, or as Parquet above MAX_CSV_ROWS."""
    rows_per_example = len(test.data.get_row_identifiers(test.examples[:1]))
    csv_path = run_directory / PREDICTIONS
    parquet_path = csv_path.with_suffix(".parquet")
    if rows_per_example * len(test.examples) <= MAX_CSV_ROWS:
        write_csv(build_prediction_table(test, include_observed=True, extra_columns=extra_columns), csv_path)
        parquet_path.unlink(missing_ok=True)
    else:
        write_parquet(test, extra_columns, max(1, ROW_CHUNK_SIZE // rows_per_example), parquet_path)
        csv_path.unlink(missing_ok=True)


def write_parquet(test: Prediction, extra_columns: Mapping[str, np.ndarray], chunk_size: int, path: Path) -> None:
    """Write `test` and `extra_columns` to `path` in chunks of `chunk_size` examples, which limits memory use."""
    import pyarrow as pa
    from pyarrow import parquet

    values = downcast_to_float32(test.values)
    with write_atomically(path) as temporary_path, ExitStack() as open_files:
        writer = None
        for start in range(0, len(values), chunk_size):
            chunk = slice(start, start + chunk_size)
            prediction = Prediction(test.task, test.data, test.examples[chunk], values[chunk])
            columns = {name: column[chunk].astype(values.dtype) for name, column in extra_columns.items()}
            table = pa.Table.from_pandas(
                build_prediction_table(prediction, include_observed=True, extra_columns=columns), preserve_index=False
            )
            if writer is None:
                names = table.column_names[table.column_names.index("predicted") :]
                float_columns = [name for name in names if pa.types.is_floating(table[name].type)]
                writer = parquet.ParquetWriter(
                    temporary_path,
                    table.schema,
                    compression="zstd",
                    use_dictionary=[name for name in table.column_names if name not in float_columns],
                    use_byte_stream_split=float_columns,  # predictions never repeat, but their leading bytes do
                )
                open_files.enter_context(writer)
            writer.write_table(table.cast(writer.schema))
