"""PatchTST, after Nie et al., "A Time Series is Worth 64 Words" (ICLR 2023)."""

import torch
from torch import Tensor, nn

from seedbed.models.layers.attention import EncoderLayer
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt, StrictBool


class TokenBatchNorm(nn.BatchNorm1d):
    """Batch normalization of (batch, tokens, width), which the paper uses instead of layer normalization."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, 1)).view(input.shape)


class PatchTST(nn.Module):
    """A transformer whose tokens are overlapping patches of the window, with a linear head on all tokens.

    Channel 0 is the target. Each series is a separate example, which gives the paper's channel independence.
    Unlike in the paper, the other channels are covariates and are embedded together with the target's patch.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        patch: the number of steps per token. None is a third of the window, at most 16.
        stride: the number of steps between patches. None is half of `patch`.
        width: the token size, a multiple of `heads`.
        depth: the number of encoder layers.
        heads: the number of attention heads.
        feedforward: the hidden size of each feed-forward block.
        dropout: the dropout rate on the tokens and in the encoder layers.
        instance_norm: standardize the target in each window, and invert that on the forecast.
    """

    supports_meta_device = True
    patch_steps: Tensor

    def __init__(
        self,
        spec: Spec,
        patch: PositiveInt | None = None,
        stride: PositiveInt | None = None,
        width: PositiveInt = 16,
        depth: PositiveInt = 2,
        heads: PositiveInt = 4,
        feedforward: PositiveInt = 64,
        dropout: FractionBelowOne = 0.1,
        instance_norm: StrictBool = True,
    ) -> None:
        super().__init__()
        time, channels = spec.as_sequence()
        patch = patch or min(16, max(1, time // 3))
        stride = stride or max(1, patch // 2)
        if not stride <= patch <= time:
            raise ValueError(f"patch={patch} must lie between stride={stride} and the window of {time} steps")
        if width % heads:
            raise ValueError(f"width={width} must be a multiple of heads={heads}")
        self.instance_norm = instance_norm

        # Pad the window with `stride` copies of its last step, so that the patches cover the latest steps.
        starts = torch.arange(0, time + stride - patch + 1, stride)
        patch_steps = (starts[:, None] + torch.arange(patch)).clamp(max=time - 1)
        self.register_buffer("patch_steps", patch_steps, persistent=False)
        self.embed = Linear(patch * channels, width)
        self.positions = nn.Parameter(0.02 * torch.randn(len(starts), width))
        self.dropout = Dropout(dropout)
        self.layers = nn.Sequential()
        for _ in range(depth):
            layer = EncoderLayer(width, heads, feedforward, dropout, activation="gelu")
            layer.add_module("norm1", TokenBatchNorm(width))
            layer.add_module("norm2", TokenBatchNorm(width))
            layer.self_attn.dropout = 0.0  # no dropout on the attention weights
            self.layers.append(layer)
        self.head = Linear(len(starts) * width, spec.outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.instance_norm:
            return self.compute_forecast(x)
        target, covariates = x[:, :, :1], x[:, :, 1:]
        mean = target.mean(1, keepdim=True)
        std = (target.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
        x = torch.cat([(target - mean) / std, covariates], dim=2)
        return self.compute_forecast(x) * std[:, 0] + mean[:, 0]

    def compute_forecast(self, x: Tensor) -> Tensor:
        """Map the normalized window `x` (batch, time, channels) to (batch, outputs)."""
        patches = x[:, self.patch_steps].flatten(2)
        tokens = self.dropout(self.embed(patches) + self.positions)
        return self.head(self.layers(tokens).flatten(1))
