"""Process-wide settings for a process that trains."""

import ctypes
import logging
import os
import platform
import warnings

import numpy as np
import torch
from lightning.pytorch import disable_possible_user_warnings
from lightning.pytorch.utilities import rank_zero_only

from seedbed.utils.limits import count_usable_cores

IGNORED_WARNINGS = (
    "Checkpoint directory .* exists and is not empty",
    r".*isinstance\(treespec, LeafSpec\)",
    "`LightningModule.configure_optimizers` returned `None`",
    r"Detected call of `lr_scheduler.step\(\)` before",
    r"Seems like `optimizer.step\(\)` has been overridden",
    "Experiment logs directory .* exists and is not empty",
    "There is a performance drop because we have not yet implemented the batching rule",
    "`ModelCheckpoint.*could not find the monitored key",  # training ended before its first validation
    "You requested to overfit but enabled",
    "overflow encountered|invalid value encountered",  # a diverged run, which is reported as such
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def suppress_lightning_output() -> None:
    """Hide Lightning's informational logs and the warnings in `IGNORED_WARNINGS`."""
    for name in (
        "lightning.pytorch.utilities.rank_zero",
        "lightning.fabric",
        "lightning.pytorch.accelerators",
        "lightning_utilities",
    ):
        logging.getLogger(name).setLevel(logging.WARNING)
    disable_possible_user_warnings()
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)


def prepare_process() -> None:
    """Configure logging, the rank, the thread count and the memory allocator for training."""
    suppress_lightning_output()
    # Lightning takes the rank from RANK or SLURM_PROCID, and loggers write only on rank 0.
    rank_zero_only.rank = 0  # type: ignore[attr-defined]
    core_count = count_usable_cores()
    if torch.get_num_threads() > core_count and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(core_count)  # torch counts the host's cores, also in a container
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step's activations are returned to the OS, and page-fault again in the next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        reserve_huge_pages()


def reserve_huge_pages() -> None:
    """Activations in huge pages make the steps of a CNN or transformer about a tenth faster.

    NumPy asks Linux for such pages under its large arrays. That part of the heap keeps them when the arrays are
    freed, and takes no memory until a tensor uses it.
    """
    arrays = [np.empty(30 << 20, np.uint8) for _ in range(7)]  # within both thresholds above
    del arrays
