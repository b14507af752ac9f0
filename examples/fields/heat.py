"""A data set, a model, a loss and a metric for regression from one 2D field to another."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import nn

from seedbed.data.arrays import Arrays


@dataclass(eq=False, kw_only=True)
class Heat(Arrays):
    """`examples` temperature fields of `side` x `side` cells (periodic), before and after diffusion."""

    examples: int = 300
    side: int = 8

    def read(self):
        before = np.random.default_rng(0).normal(size=(self.examples, 1, self.side, self.side))
        after = gaussian_filter(before, sigma=(0, 0, 0.7, 0.7), mode="wrap")
        return {"x": before, "y": after}


class Stencil(nn.Sequential):
    """Two convolutions with `width` hidden channels. They preserve the field's size, which is also the target's."""

    def __init__(self, spec, width=8):
        super().__init__(
            nn.Conv2d(spec.shape[0], width, 3, padding=1, padding_mode="circular"),
            nn.GELU(),
            nn.Conv2d(width, spec.target_shape[0], 1),
        )


def relative_l2(output, target):
    """Return each example's relative L2 error. `output` and `target` are tensors (batch, 1, side, side)."""
    return (output - target).flatten(1).norm(dim=1) / target.flatten(1).norm(dim=1)


def worst_cell(observed, predicted):
    """Return the mean of each example's largest error. Both arguments are unscaled arrays (n, 1, side, side)."""
    return np.abs(observed - predicted).max(axis=(1, 2, 3)).mean()
