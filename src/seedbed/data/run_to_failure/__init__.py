"""`data=run_to_failure`: remaining useful life."""

from seedbed.data.run_to_failure.datamodule import Cmapss, RunToFailure

__all__ = ["Cmapss", "RunToFailure"]
