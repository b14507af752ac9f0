"""A temporal convolutional network (TCN) for sequences."""

from torch import Tensor, nn

from seedbed.models.capabilities import ModelCapabilities
from seedbed.models.layers.convolution import Conv1d
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt


class CausalBlock(nn.Module):
    """Two causal convolutions with a residual connection: (batch, time, in_channels) to (batch, time, width)."""

    def __init__(self, in_channels: int, width: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.first = Conv1d(in_channels, width, kernel_size, padding=kernel_size - 1)
        self.second = Conv1d(width, width, kernel_size, padding=kernel_size - 1)
        self.dropout = Dropout(dropout)
        self.shortcut = nn.Identity() if in_channels == width else Linear(in_channels, width)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for convolution in (self.first, self.second):
            y = convolution(y.mT).mT
            y = y[:, : x.shape[1]]  # dropping the right padding makes the convolution causal
            y = self.dropout(y.relu())
        return y + self.shortcut(x)


class TCN(ModelCapabilities, nn.Module):
    """Causal residual blocks with doubling dilation, and a linear head on the last step.

    A block with dilation 2^k affects the last step only through every 2^k-th step. The sequence is therefore
    subsampled by 2 between blocks, which gives the output of dilated convolutions with less computation.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        width: the number of channels in each block.
        depth: the number of blocks. None is the smallest number whose receptive field covers the window.
        kernel_size: the kernel size of each convolution, at least 2.
        dropout: the dropout rate after each convolution.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        width: PositiveInt = 32,
        depth: PositiveInt | None = None,
        kernel_size: PositiveInt = 3,
        dropout: FractionBelowOne = 0.0,
    ) -> None:
        super().__init__()
        time, channels = spec.as_sequence()
        if kernel_size < 2:
            raise ValueError(f"kernel_size={kernel_size} must be at least 2")
        if depth is None:
            depth = 1
            while compute_receptive_field(depth, kernel_size) < time:
                depth += 1
        self.receptive_field = compute_receptive_field(depth, kernel_size)
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(CausalBlock(channels, width, kernel_size, dropout))
            channels = width
        self.head = Linear(width, spec.outputs)

    def forward(self, x: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            if index > 0:
                offset = (x.shape[1] - 1) % 2
                x = x[:, offset::2]  # subsample by 2, keeping the last step
            x = block(x)
        return self.head(x[:, -1])


def compute_receptive_field(depth: int, kernel_size: int) -> int:
    """Return the number of input steps that affect the output of `depth` blocks with `kernel_size`."""
    return 1 + 2 * (kernel_size - 1) * (2**depth - 1)
