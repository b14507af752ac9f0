"""A user's plain nn.Module, for speed.py."""

import torch.nn.functional as F
from torch import nn


class Mixer(nn.Module):
    def __init__(self, spec):
        super().__init__()
        time, channels = spec.shape
        self.over_time, self.over_channels = nn.Linear(time, 48), nn.Linear(channels, 96)
        self.norm, self.dropout, self.head = nn.LayerNorm(48), nn.Dropout(0.1), nn.Linear(48, spec.outputs)

    def forward(self, x):
        x = F.gelu(self.over_time(x.mT)).mT
        return self.head(self.dropout(self.norm(F.glu(self.over_channels(x)))).mean(1))
