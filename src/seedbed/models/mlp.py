"""Fully connected models, which accept examples of any shape."""

import math
from collections.abc import Sequence

from torch import nn

from seedbed.models.blocks import build_dense_layers
from seedbed.models.capabilities import ModelCapabilities
from seedbed.models.layers import dense
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, NonNegativeInt, PositiveInt


class Linear(ModelCapabilities, nn.Sequential):
    """One linear layer on the flattened example, whose sizes `spec` gives."""

    is_affine = True
    stackable = True
    supports_meta_device = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(nn.Flatten(), dense.Linear(math.prod(spec.shape), spec.outputs))


class MLP(nn.Sequential):
    """A multilayer perceptron on the flattened example.

    Args:
        spec: the input and output sizes.
        depth: the number of hidden layers.
        width: the size of each hidden layer.
        hidden: the size of every hidden layer, which overrides `depth` and `width`.
        activation: relu, gelu, silu, tanh or sigmoid.
        dropout: the dropout rate after each hidden layer.
        norm: the normalization before each activation: batch, layer or None.
    """

    stackable = True
    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        depth: NonNegativeInt = 2,
        width: PositiveInt = 128,
        hidden: Sequence[PositiveInt] | None = None,
        activation: str = "relu",
        dropout: FractionBelowOne = 0.0,
        norm: str | None = None,
    ) -> None:
        widths = [width] * depth if hidden is None else hidden
        layers = build_dense_layers(math.prod(spec.shape), widths, spec.outputs, activation, dropout, norm)
        super().__init__(nn.Flatten(), *layers)
