"""TabM-mini with piecewise-linear embeddings (Gorishniy, Kotelnikov and Babenko, 2025)."""

import math

import torch
from torch import Tensor, nn

from seedbed.models.capabilities import ModelCapabilities
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt

BIN_WEIGHT_GAIN = 10  # multiplies the effective learning rate of the bin weights under Adam


class PiecewiseLinearEmbedding(nn.Module):
    """A piecewise-linear embedding of continuous features (Gorishniy et al., 2022), with `bins` linear pieces.

    It maps (batch, feature_count) to (batch, feature_count * size).
    """

    edges: Tensor

    def __init__(self, feature_count: int, bins: int, size: int) -> None:
        super().__init__()
        # data=table maps each feature to a standard normal distribution, so these are equal-frequency bins.
        probabilities = torch.linspace(0, 1, bins + 1).clamp(0.1 / bins, 1 - 0.1 / bins)
        self.register_buffer("edges", torch.special.ndtri(probabilities), persistent=False)
        self.slope = nn.Parameter(torch.empty(feature_count, size).uniform_(-(size**-0.5), size**-0.5))
        self.bias = nn.Parameter(torch.empty(feature_count, size).uniform_(-(size**-0.5), size**-0.5))
        self.steps = nn.Parameter(torch.zeros(feature_count, bins, size))  # the embedding starts as a linear function

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(2)
        bin_fractions = ((x - self.edges[:-1]) / (self.edges[1:] - self.edges[:-1])).clamp(0, 1)
        nonlinear = BIN_WEIGHT_GAIN * torch.einsum("bfn,fns->bfs", bin_fractions, self.steps)
        return (x * self.slope + self.bias + nonlinear).flatten(1)


class TabM(ModelCapabilities, nn.Module):
    """An ensemble of MLPs with shared hidden layers. Each member has its own input scales and its own head.

    `forward` returns (batch, members, outputs).

    Args:
        spec: the input and output sizes. The first `spec.continuous` features are embedded.
        members: the ensemble size.
        depth: the number of hidden layers.
        width: the size of each hidden layer.
        dropout: the dropout rate after each hidden layer.
        bins: the number of bins in the embedding of each continuous feature.
        embedding: the embedding size of each continuous feature.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        members: PositiveInt = 8,
        depth: PositiveInt = 3,
        width: PositiveInt = 192,
        dropout: FractionBelowOne = 0.1,
        bins: PositiveInt = 128,
        embedding: PositiveInt = 16,
    ) -> None:
        super().__init__()
        feature_count = math.prod(spec.shape)
        self.ensemble_size = members
        self.continuous_count = feature_count if spec.continuous is None else spec.continuous
        self.embedding = PiecewiseLinearEmbedding(self.continuous_count, bins, embedding)

        # All embedding dimensions of one feature start with the same scale.
        repeats = [embedding] * self.continuous_count + [1] * (feature_count - self.continuous_count)
        feature_indices = [feature for feature, count in enumerate(repeats) for _ in range(count)]
        self.scales = nn.Parameter(torch.randn(members, feature_count)[:, feature_indices].contiguous())

        layers: list[nn.Module] = []
        for in_features in [len(feature_indices)] + [width] * (depth - 1):
            layers += [Linear(in_features, width), nn.ReLU(), Dropout(dropout)]
        self.body = nn.Sequential(*layers)
        self.heads = nn.Parameter(torch.empty(members, width, spec.outputs).uniform_(-(width**-0.5), width**-0.5))
        self.head_biases = nn.Parameter(torch.zeros(members, spec.outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        x = torch.cat([self.embedding(x[:, : self.continuous_count]), x[:, self.continuous_count :]], dim=1)
        hidden = self.body(self.scales.unsqueeze(1) * x)  # (members, batch, width)
        return (hidden @ self.heads).transpose(0, 1) + self.head_biases
