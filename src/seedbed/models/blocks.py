"""Building blocks that several models share."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from torch import nn

from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout

T = TypeVar("T")

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


def select_option(key: str, name: object, choices: Mapping[str, T]) -> T:
    """Return `choices[name]`, where None means "none". Raise ValueError for the config `key` if it is missing."""
    name = "none" if name is None else str(name)
    if name not in choices:
        raise ValueError(f"{key}={name} is not a choice. Choose from: {', '.join(choices)}")
    return choices[name]


def build_dense_layers(
    in_features: int, hidden: Sequence[int], out_features: int, activation: str, dropout: float, norm: str | None = None
) -> list[nn.Module]:
    """Return linear, `norm`, `activation` and `dropout` layers for each size in `hidden`, then an output layer."""
    activation_class = select_option("activation", activation, ACTIVATIONS)
    norm_class = select_option("norm", norm, {"none": None, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm})
    layers: list[nn.Module] = []
    for width in hidden:
        layers.append(Linear(in_features, width))
        if norm_class:
            layers.append(norm_class(width))
        layers += [activation_class(), Dropout(dropout)]
        in_features = width
    return [*layers, Linear(in_features, out_features)]
