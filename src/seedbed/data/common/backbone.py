"""The features of a frozen backbone, computed once and shared by all seeds and head hyperparameters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.errors import UserError
from seedbed.models.backbones import EVALUATION_CHUNK_SIZE, ImageBackbone, TextBackbone
from seedbed.utils.console import show_progress_bar
from seedbed.utils.hashing import compute_hash
from seedbed.utils.inference_device import map_batches
from seedbed.utils.storage import load_cached

CACHE_FORMAT = 1  # increment it when the backbones' preprocessing or pooling changes

Backbone = ImageBackbone | TextBackbone


def load_text_backbone(name: str, fitted: dict[str, Any]) -> TextBackbone:
    """Return the backbone `name` as the run with the state `fitted` used it."""
    return TextBackbone(name, use_declared_config=fitted["declared_config"])


def compute_weights_hash(backbone: Backbone) -> str:
    """Return a hash of the weights of `backbone`."""
    return compute_hash(*(weights.numpy().tobytes() for weights in backbone.state_dict().values()))


def check_weights(backbone: Backbone, expected_hash: str) -> None:
    """Raise a UserError unless the weights of `backbone` have `expected_hash`. A run stores only its head."""
    if compute_weights_hash(backbone) != expected_hash:
        raise UserError(
            f"The weights of {backbone.name} are not those that this run's head was trained on. "
            "Restore them, or train again."
        )


def compute_features(
    backbone: Backbone,
    inputs: Callable[[np.ndarray], Tensor],
    order: np.ndarray,
    show_progress: Callable[[float], object] = lambda fraction: None,
) -> np.ndarray:
    """Return the features of `backbone`, a row for each example, computed on the current job's accelerator.

    `inputs` maps example indices to a batch, and `order` lists the indices in batch order.
    `show_progress` receives the completed fraction.
    """

    @torch.no_grad()
    def embed_batch(rows: np.ndarray, device: torch.device) -> np.ndarray:
        return backbone(inputs(rows).to(device)).cpu().numpy()

    features = np.empty((len(order), backbone.width), np.float32)
    batches = [order[start : start + EVALUATION_CHUNK_SIZE] for start in range(0, len(order), EVALUATION_CHUNK_SIZE)]
    for batch_index, output in enumerate(map_batches(backbone.eval(), embed_batch, batches)):
        features[batches[batch_index]] = output
        show_progress((batch_index + 1) / len(batches))
    return features


def get_cached_features(
    backbone: Backbone, inputs: Callable[[np.ndarray], Tensor], order: np.ndarray, key: str
) -> np.ndarray:
    """Return `compute_features(backbone, inputs, order)`, cached under `key`, a hash of the weights and all inputs."""

    def write_entry(path: Path) -> None:
        with show_progress_bar(f"Features from {backbone.name}") as show_progress:
            np.save(path, compute_features(backbone, inputs, order, show_progress))

    return load_cached(f"features{CACHE_FORMAT}-{key}.npy", write_entry, np.load)
