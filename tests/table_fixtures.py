"""Generated tables, and a loader for them."""

import numpy as np
import pandas as pd

from seedbed.data.table import Tabular


def create_noise(generator, row_count, column_count=5):
    """Return `row_count` rows of `column_count` independent standard normal columns named x0, x1, ..."""
    return pd.DataFrame(generator.normal(size=(row_count, column_count)).round(4)).add_prefix("x")


def load_table(directory, frame, **config):
    """Write `frame` into `directory`, and load it with the target y and the further keys `config`."""
    frame.to_parquet(directory / "table.parquet", index=False)
    data = Tabular(path=str(directory / "table.parquet"), **{"target": "y"} | config)
    data.load()
    return data


def count_shared_labels(data, labels):
    """Return how many of the rows' `labels` occur in more than one split of `data`."""
    counts = pd.Series(np.concatenate([pd.unique(np.asarray(labels)[rows]) for rows in data.splits.values()]))
    return counts.duplicated().sum()
