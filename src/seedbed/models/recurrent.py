"""Recurrent networks for sequences."""

from torch import Tensor, nn

from seedbed.models.blocks import select_option
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.layers.recurrent import GRU, RNN
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt


class Recurrent(nn.Module):
    """A recurrent network with a linear head on its last hidden state.

    Args:
        spec: the input and output sizes. Examples are (time, channels).
        cell: rnn (tanh), lstm or gru.
        width: the hidden size.
        depth: the number of recurrent layers.
        dropout: the dropout rate after each layer.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        cell: str = "gru",
        width: PositiveInt = 64,
        depth: PositiveInt = 1,
        dropout: FractionBelowOne = 0.0,
    ) -> None:
        super().__init__()
        _, channels = spec.as_sequence()
        layer_class = select_option("cell", cell, {"rnn": RNN, "lstm": nn.LSTM, "gru": GRU})
        self.layers = nn.ModuleList()
        for _ in range(depth):
            self.layers.append(layer_class(channels, width, batch_first=True))
            channels = width
        self.dropout = Dropout(dropout)
        self.head = Linear(width, spec.outputs)

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index > 0:
                x = self.dropout(x)
            x, _ = layer(x)
        return self.head(self.dropout(x[:, -1]))
