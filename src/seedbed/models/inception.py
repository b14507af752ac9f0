"""One network of InceptionTime (Ismail Fawaz et al., 2020). The paper averages five, as a sweep over seeds does."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seedbed.models.layers.convolution import BatchNorm1d, Conv1d, MaxPool1d
from seedbed.models.layers.dense import Linear
from seedbed.models.spec import Spec
from seedbed.utils.validation import PositiveInt


class InceptionModule(nn.Module):
    """Parallel convolutions with `filters` channels: one per size in `kernels`, and one after max pooling."""

    def __init__(self, in_channels: int, filters: int, kernels: Sequence[int]) -> None:
        super().__init__()
        bottleneck_channels = min(in_channels, filters)
        self.bottleneck = (
            Conv1d(in_channels, bottleneck_channels, 1, bias=False)
            if in_channels > bottleneck_channels
            else nn.Identity()
        )
        self.branches = nn.ModuleList(
            Conv1d(bottleneck_channels, filters, kernel, padding=kernel // 2, bias=False) for kernel in kernels
        )
        self.pooled = nn.Sequential(MaxPool1d(3, stride=1, padding=1), Conv1d(in_channels, filters, 1, bias=False))
        self.norm = BatchNorm1d(filters * (len(kernels) + 1))

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.bottleneck(x)
        outputs = [branch(reduced) for branch in self.branches] + [self.pooled(x)]
        # Concatenate in the channels-last memory layout, in which the layers are fastest.
        return self.norm(torch.cat([output.mT for output in outputs], dim=2).mT).relu()


class InceptionBlock(nn.Module):
    """Three Inception modules with a residual connection, on (batch, in_channels, time)."""

    def __init__(self, in_channels: int, filters: int, kernels: Sequence[int]) -> None:
        super().__init__()
        width = filters * (len(kernels) + 1)
        self.body = nn.Sequential(*(InceptionModule(size, filters, kernels) for size in (in_channels, width, width)))
        self.shortcut = nn.Sequential(Conv1d(in_channels, width, 1, bias=False), BatchNorm1d(width))

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


class Inception(nn.Module):
    """Residual blocks of Inception modules, global average pooling and a linear head.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        blocks: the number of residual blocks, each of three modules.
        filters: the number of channels in each branch of a module.
        kernels: the odd kernel size of each convolutional branch.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        blocks: PositiveInt = 2,
        filters: PositiveInt = 16,
        kernels: Sequence[PositiveInt] = (9, 19, 39),
    ) -> None:
        super().__init__()
        if not kernels or any(kernel % 2 == 0 for kernel in kernels):
            raise ValueError(f"kernels={kernels} must be a list of odd sizes, such as [9,19,39]")
        _, channels = spec.as_sequence()
        width = filters * (len(kernels) + 1)
        sizes = [channels] + [width] * (blocks - 1)
        self.body = nn.Sequential(*(InceptionBlock(size, filters, kernels) for size in sizes))
        self.head = Linear(width, spec.outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x.mT).mean(dim=2))
