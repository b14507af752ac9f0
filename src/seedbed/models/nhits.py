"""N-HiTS, after Challu et al., "Neural Hierarchical Interpolation for Time Series Forecasting" (AAAI 2023)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.models.blocks import build_dense_layers
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt


def build_interpolation_matrix(knot_count: int, length: int) -> Tensor:
    """Return the matrix (knot_count, length) that interpolates linearly between evenly spaced knots."""
    return F.interpolate(torch.eye(knot_count)[None], size=length, mode="linear", align_corners=True)[0]


class NHiTSBlock(nn.Module):
    """An MLP at one resolution: its input is max-pooled by `rate`, and it outputs one knot per `rate` steps."""

    to_backcast: Tensor
    to_forecast: Tensor

    def __init__(self, spec: Spec, rate: int, hidden: Sequence[int], dropout: float, has_backcast: bool) -> None:
        super().__init__()
        time, channels = spec.as_sequence()
        self.pool = min(rate, time)
        self.pooled_steps = time // self.pool
        self.knots = [self.pooled_steps if has_backcast else 0, math.ceil(spec.outputs / rate)]
        self.mlp = nn.Sequential(
            *build_dense_layers(self.pooled_steps * channels, hidden, sum(self.knots), "relu", dropout)
        )
        to_backcast = build_interpolation_matrix(self.pooled_steps, time) if has_backcast else None
        self.register_buffer("to_backcast", to_backcast, persistent=False)
        self.register_buffer("to_forecast", build_interpolation_matrix(self.knots[1], spec.outputs), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x` (batch, time, channels) minus the backcast of channel 0, and the forecast (batch, outputs)."""
        recent = x[:, -self.pooled_steps * self.pool :]  # drop the oldest steps, which do not fill a pooling window
        if self.pool > 1:
            recent = recent.unflatten(1, (self.pooled_steps, self.pool)).amax(2)
        backcast, forecast = self.mlp(recent.flatten(1)).split(self.knots, dim=1)
        if self.to_backcast is not None:
            residual = x[:, :, 0] - backcast @ self.to_backcast
            x = torch.cat([residual[:, :, None], x[:, :, 1:]], dim=2)
        return x, forecast @ self.to_forecast


class NHiTS(nn.Module):
    """MLP blocks from coarse to fine resolution, whose forecasts are summed.

    Channel 0 is the target. The other channels are inputs only, and have no backcast.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        rates: the pooling and interpolation factor of each block. The last must be 1.
        width: the size of each hidden layer.
        depth: the number of hidden layers in each block.
        dropout: the dropout rate after each hidden layer.
    """

    stackable = True
    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        rates: Sequence[PositiveInt] = (4, 2, 1),
        width: PositiveInt = 128,
        depth: PositiveInt = 2,
        dropout: FractionBelowOne = 0.0,
    ) -> None:
        super().__init__()
        if not rates or rates[-1] != 1:
            raise ValueError(f"rates={rates} must end with 1, as [4,2,1] does, so that all outputs are independent")
        self.blocks = nn.ModuleList()
        for block_count, rate in enumerate(rates, start=1):
            # The backcast of the last block would be unused.
            self.blocks.append(NHiTSBlock(spec, rate, [width] * depth, dropout, has_backcast=block_count < len(rates)))

    def forward(self, x: Tensor) -> Tensor:
        total = x.new_zeros(())
        for block in self.blocks:
            x, forecast = block(x)
            total = total + forecast
        return total
