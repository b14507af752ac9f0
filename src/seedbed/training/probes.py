"""Probes of a trained network: sensitivity to time order, permutation importance, filters and attention maps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.data.batches import Batch
from seedbed.models.layers.attention import SelfAttention
from seedbed.training.builders import RunComponents
from seedbed.training.evaluator import Evaluator, get_test_fit_index
from seedbed.training.history import FitResult

MAX_PERMUTED_EXAMPLES = 5000
MAX_ATTENTION_MAP_SIZE = 128
DIVERGING_COLORMAP = [(30, 80, 170), (245, 245, 245), (180, 30, 40)]
SEQUENTIAL_COLORMAP = [(30, 20, 70), (30, 150, 140), (250, 230, 60)]


def run_probes(evaluators: list[Evaluator], fits: list[FitResult]) -> dict[str, Any]:
    """Return the entries of result.json for the requested probes. `evaluators` has one entry for each of `fits`."""
    config, test_index, results = evaluators[0].components.job.config, get_test_fit_index(fits), {}
    if config["probes"]["order"] and config["test"]:
        results["order_test"] = run_order_test(evaluators[test_index], fits[test_index])
    if config["probes"]["importance"]:
        results["importance"] = compute_permutation_importance(evaluators[0], fits[0])
    return results


def run_order_test(evaluator: Evaluator, fit_result: FitResult) -> dict[str, float]:
    """Score `fit_result` with `evaluator` on test windows as recorded, reversed, and independently shuffled."""
    splits, metric = evaluator.components.data.splits, evaluator.components.metric
    assert metric is not None
    examples = splits.get("heldout", splits["test"])
    generator = torch.Generator().manual_seed(0)

    def shuffle_time_steps(batch: Batch) -> Batch:
        x = batch["x"]
        order = torch.rand(x.shape[:2], generator=generator).argsort(1)
        return batch | {"x": x[torch.arange(len(x))[:, None], order]}

    transforms: dict[str, Callable] = {
        "recorded": dict,
        "reversed": lambda batch: batch | {"x": batch["x"].flip(1)},
        "shuffled": shuffle_time_steps,
    }
    return {
        name: evaluator.predict(examples, fit_result, transform).compute_score(metric)
        for name, transform in transforms.items()
    }


def compute_permutation_importance(evaluator: Evaluator, fit_result: FitResult) -> dict[str, float]:
    """Return how much the validation score of `fit_result` under `evaluator` worsens when each input is permuted."""
    data, metric = evaluator.components.data, evaluator.components.metric
    assert metric is not None
    # In a random order, rolling a batch by one pairs each example with a random other.
    examples = np.random.default_rng(0).permutation(data.splits["val"])[:MAX_PERMUTED_EXAMPLES]

    def permute_columns(locations: list[tuple[str, list[int]]], batch: Batch) -> Batch:
        batch = dict(batch)
        for key, columns in locations:
            batch[key] = batch[key].clone()
            batch[key][..., columns] = batch[key][..., columns].roll(1, dims=0)
        return batch

    reference = metric.to_sort_key(evaluator.predict(examples, fit_result).compute_score(metric))
    importances = {}
    for name, locations in data.get_input_columns().items():
        permuted = evaluator.predict(examples, fit_result, partial(permute_columns, locations))
        importances[name] = metric.to_sort_key(permuted.compute_score(metric)) - reference
    return {name: importance for name, importance in importances.items() if math.isfinite(importance)}


@torch.no_grad()
def render_figures(components: RunComponents, evaluator: Evaluator) -> dict[str, np.ndarray]:
    """Return images (height, width, 3) of the first-layer filters and mean attention maps of `components`."""
    images, modules = {}, list(components.module.modules())
    if first := next((module for module in modules if isinstance(module, nn.Conv1d | nn.Conv2d)), None):
        filters = first.weight.float().mean(1) if isinstance(first, nn.Conv2d) else first.weight.float()
        tiles = 0.5 + filters[:64] / (2 * filters.abs().max() + 1e-12)
        images["filters/first_layer"] = render_tile_grid(tiles, DIVERGING_COLORMAP)
    if not components.is_builtin:
        return images

    def render_attention(layer: Any, inputs: tuple) -> None:
        x = layer.norm1(inputs[0]) if layer.norm_first else inputs[0]
        maps = layer.self_attn(x, x, x, average_attn_weights=False)[1].mean(0).float()
        maps = F.adaptive_avg_pool2d(maps, min(maps.shape[1], MAX_ATTENTION_MAP_SIZE))
        images[f"attention/layer_{layers.index(layer) + 1}"] = render_tile_grid(maps / maps.max(), SEQUENTIAL_COLORMAP)

    encoders = [module for module in modules if isinstance(module, nn.TransformerEncoderLayer)]
    # Any other attention class may have another signature.
    layers = [layer for layer in encoders if type(layer.self_attn) in (nn.MultiheadAttention, SelfAttention)]
    hooks = [layer.register_forward_pre_hook(render_attention) for layer in layers]
    if hooks:
        examples = components.data.splits.get("val", components.data.splits["train"])
        evaluator.predict(examples[:: max(1, len(examples) // 32)])
    for hook in hooks:
        hook.remove()
    return images


def render_tile_grid(tiles: Tensor, colormap: list) -> np.ndarray:
    """Render `tiles` (n, height, width) in [0, 1], eight per row, with the RGB colors of `colormap` at 0, 0.5 and 1."""
    zoom, column_count = max(1, 96 // max(tiles.shape[1:])), min(8, len(tiles))
    channels = [np.interp(tiles.cpu().numpy(), [0, 0.5, 1], channel) for channel in zip(*colormap, strict=True)]
    pixels = np.stack(channels, axis=3).astype(np.uint8).repeat(zoom, 1).repeat(zoom, 2)
    padded = np.pad(pixels, ((0, -len(tiles) % column_count), (3, 3), (3, 3), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in np.split(padded, len(padded) // column_count)])
