"""A transformer encoder for sequences."""

import torch
from torch import Tensor, nn

from seedbed.models.blocks import select_option
from seedbed.models.layers.attention import EncoderLayer
from seedbed.models.layers.dense import Linear
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, NonNegativeInt, PositiveInt


def compute_sinusoidal_encoding(time: int, width: int) -> Tensor:
    """Return the fixed positional encoding (time, width) of Vaswani et al. (2017)."""
    angles = torch.arange(time)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]


class Transformer(nn.Module):
    """An encoder with one token per time step, and a linear head on the pooled tokens.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        width: the token size, a multiple of `heads`.
        depth: the number of encoder layers.
        heads: the number of attention heads.
        feedforward: the hidden size of each feed-forward block.
        dropout: the dropout rate in the encoder layers.
        positions: the positional encoding: learned, sinusoidal or none.
        pooling: "mean" over the tokens, or the "last" token.
        norm: layer normalization before ("pre") or after ("post") each sublayer.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        width: PositiveInt = 32,
        depth: NonNegativeInt = 2,
        heads: PositiveInt = 4,
        feedforward: PositiveInt = 64,
        dropout: FractionBelowOne = 0.1,
        positions: str | None = "learned",
        pooling: str = "mean",
        norm: str = "pre",
    ) -> None:
        super().__init__()
        time, channels = spec.as_sequence()
        if width % heads:
            raise ValueError(f"width={width} must be a multiple of heads={heads}")
        self.embed = Linear(channels, width)
        encodings = {name: name for name in ("learned", "sinusoidal", "none")}
        self.position_encoding = select_option("positions", positions, encodings)
        if self.position_encoding == "learned":
            self.positions = nn.Parameter(0.02 * torch.randn(time, width))
        norm_first = select_option("norm", norm, {"pre": True, "post": False})
        # Not nn.TransformerEncoder, which would initialize every layer with the same weights.
        self.layers = nn.Sequential()
        for _ in range(depth):
            self.layers.append(EncoderLayer(width, heads, feedforward, dropout, norm_first=norm_first))
        self.uses_mean = select_option("pooling", pooling, {"mean": True, "last": False})
        self.head = Linear(width, spec.outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        if self.position_encoding == "learned":
            x = x + self.positions
        elif self.position_encoding == "sinusoidal":
            x = x + compute_sinusoidal_encoding(x.shape[1], x.shape[2]).to(x)
        x = self.layers(x)
        return self.head(x.mean(1) if self.uses_mean else x[:, -1])
