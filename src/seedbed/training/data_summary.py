"""The summary of a job's data that is printed before training."""

from typing import Any

from seedbed.training.job import Job
from seedbed.utils.console import print_once


def print_data_summary(job: Job, data: Any) -> None:
    """Print the split sizes and the messages of `data`, under the name that `job` gives it, once per command."""
    name = job.choices.get("data", "data")
    if data.kind == "custom":
        if data.messages:
            print_once("\n  ".join([f"Read {name}: train {data.train_size:,}", *data.messages]))
        return
    sizes = ", ".join(f"{split} {len(indices):,}" for split, indices in data.splits.items())
    fold = "" if data.fold is None else f", fold {data.fold}"
    print_once("\n  ".join([f"Read {name}{fold}: {sizes}", *([] if data.fold else data.messages)]))
