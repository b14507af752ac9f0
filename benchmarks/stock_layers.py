"""A shipped model as it would be written without seedbed's faster layers, for the control and the tests."""

import torch.nn.functional as F
from torch import nn

from seedbed.models.layers import attention, convolution, dense, noise, recurrent
from seedbed.models.tcn import TCN

STOCK_LAYERS = {
    attention.EncoderLayer: nn.TransformerEncoderLayer,
    attention.SelfAttention: nn.MultiheadAttention,
    convolution.BatchNorm1d: nn.BatchNorm1d,
    convolution.Conv1d: nn.Conv1d,
    convolution.Conv2d: nn.Conv2d,
    convolution.MaxPool1d: nn.MaxPool1d,
    convolution.MaxPool2d: nn.MaxPool2d,
    dense.Linear: nn.Linear,
    noise.Dropout: nn.Dropout,
    recurrent.GRU: nn.GRU,
    recurrent.RNN: nn.RNN,
}


class DilatedBlock(nn.Module):
    """A standard TCN block with the layers of `block`: convolutions with `dilation` over every time step."""

    def __init__(self, block, dilation):
        super().__init__()
        self.first, self.second, self.dropout, self.shortcut = block.first, block.second, block.dropout, block.shortcut
        self.left_padding = (block.first.kernel_size[0] - 1) * dilation
        for layer in (self.first, self.second):
            layer.dilation, layer.padding = (dilation,), (0,)

    def forward(self, x):
        y = x
        for layer in (self.first, self.second):
            padded = F.pad(y, (0, 0, self.left_padding, 0))
            y = self.dropout(layer(padded.mT).mT.relu())
        return y + self.shortcut(x)


class DilatedTCN(nn.Module):
    def __init__(self, tcn):
        super().__init__()
        self.blocks = nn.Sequential(*(DilatedBlock(block, 2**index) for index, block in enumerate(tcn.blocks)))
        self.head = tcn.head

    def forward(self, x):
        return self.head(self.blocks(x)[:, -1])


def with_stock_layers(module):
    """Return `module` with the same weights on torch's own layers. `module` is modified in place."""
    for name, child in module.named_children():
        setattr(module, name, with_stock_layers(child))
    if type(module) is TCN:
        return DilatedTCN(module)
    module.__class__ = STOCK_LAYERS.get(type(module), type(module))
    return module
