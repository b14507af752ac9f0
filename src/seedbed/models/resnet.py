"""A small residual network for images."""

from collections.abc import Sequence

from torch import Tensor, nn

from seedbed.models.layers.convolution import Conv2d
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt


def build_conv_norm(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a padded convolution from `in_channels` to `out_channels`, followed by batch normalization."""
    convolution = Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    """Two convolutions with a residual connection. The first one downsamples by `stride`."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv_norm(in_channels, out_channels, stride=stride),
            nn.ReLU(),
            build_conv_norm(out_channels, out_channels),
        )
        keeps_shape = stride == 1 and in_channels == out_channels
        self.shortcut = nn.Identity() if keeps_shape else build_conv_norm(in_channels, out_channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


class ResNet(nn.Sequential):
    """Stages of residual blocks, global average pooling and a linear head. Each later stage halves the resolution.

    Args:
        spec: the input and output sizes. Examples are (channels, height, width).
        channels: the number of channels in each stage.
        blocks: the number of residual blocks in each stage.
        dropout: the dropout rate before the head.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        channels: Sequence[PositiveInt] = (16, 32, 64),
        blocks: PositiveInt = 1,
        dropout: FractionBelowOne = 0.0,
    ) -> None:
        if len(spec.shape) != 3:
            raise ValueError(f"expected images of shape (channels, height, width), got examples of shape {spec.shape}")
        if not channels:
            raise ValueError(f"channels={channels} must have at least one entry")
        width = channels[0]
        layers: list[nn.Module] = [build_conv_norm(spec.shape[0], width), nn.ReLU()]
        for stage, stage_width in enumerate(channels):
            for block in range(blocks):
                layers.append(ResidualBlock(width, stage_width, stride=2 if stage > 0 and block == 0 else 1))
                width = stage_width
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), Dropout(dropout), Linear(width, spec.outputs)]
        super().__init__(*layers, *head)
