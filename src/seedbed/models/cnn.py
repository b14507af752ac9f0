"""A convolutional network for images and sequences."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from seedbed.models.blocks import ACTIVATIONS, build_dense_layers, select_option
from seedbed.models.layers.convolution import BatchNorm1d, Conv1d, Conv2d, MaxPool1d, MaxPool2d
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveInt, StrictBool


def broadcast_to_stages(key: str, value: int | Sequence[int], stage_count: int) -> Sequence[int]:
    """Return `value` of the config `key` as one integer for each of `stage_count` stages."""
    values = [value] * stage_count if isinstance(value, int) else value
    if len(values) != stage_count:
        raise ValueError(f"{key}={value} must be one integer, or {stage_count} integers: one per entry of channels")
    return values


class CNN(nn.Module):
    """Stages of convolutions and max pooling, 2D for images and 1D for sequences, followed by dense layers.

    Args:
        spec: the input and output sizes. Examples are (channels, height, width) or (time, channels).
        channels: the number of output channels of each stage.
        kernel_size: one kernel size, or one per stage.
        convolutions: the number of convolutions in every stage, or one number per stage.
        padded: pad each convolution by half its kernel size.
        pool: the max pooling size after each stage; 1 disables pooling.
        norm: batch or None.
        activation: relu, gelu, silu, tanh or sigmoid.
        readout: "flatten" all positions, or "average" over them.
        hidden: the size of each hidden dense layer.
        dropout: the dropout rate before each dense layer, except the first of several.
        drop_features: also apply dropout before the first of several dense layers.
        balanced: rescale the layers so that one learning rate works for convolutions and dense layers.
    """

    supports_meta_device = True

    def __init__(
        self,
        spec: Spec,
        channels: Sequence[PositiveInt] = (16, 32),
        kernel_size: PositiveInt | Sequence[PositiveInt] = 3,
        convolutions: PositiveInt | Sequence[PositiveInt] = 1,
        padded: StrictBool = True,
        pool: PositiveInt = 2,
        norm: str | None = None,
        activation: str = "relu",
        readout: str = "flatten",
        hidden: Sequence[PositiveInt] = (),
        dropout: FractionBelowOne = 0.0,
        drop_features: StrictBool = False,
        balanced: StrictBool = False,
    ) -> None:
        super().__init__()
        if len(spec.shape) not in (2, 3):
            raise ValueError(f"expected images or sequences, got examples of shape {spec.shape}")
        self.is_2d = len(spec.shape) == 3
        width, *size = spec.shape if self.is_2d else reversed(spec.shape)
        conv_class = Conv2d if self.is_2d else Conv1d
        pool_class = MaxPool2d if self.is_2d else MaxPool1d
        norm_class = nn.BatchNorm2d if self.is_2d else BatchNorm1d
        has_norm = select_option("norm", norm, {"none": False, "batch": True})
        kernels = broadcast_to_stages("kernel_size", kernel_size, len(channels))
        stage_depths = broadcast_to_stages("convolutions", convolutions, len(channels))
        layers: list[nn.Module] = []
        for out_channels, kernel, stage_depth in zip(channels, kernels, stage_depths, strict=True):
            padding = kernel // 2 if padded else 0
            for depth in range(1, stage_depth + 1):
                layers.append(conv_class(width, out_channels, kernel, padding=padding, bias=not has_norm))
                width = out_channels
                size = [length + 2 * padding - kernel + 1 for length in size]
                if min(size) < 1:
                    raise ValueError(f"kernel_size={kernel_size} reduces examples of shape {spec.shape} to size 0")
                if pool > 1 and depth == stage_depth:
                    # Pooling first reduces the cost of the normalization and the activation.
                    layers.append(pool_class(pool, ceil_mode=True))
                    size = [math.ceil(length / pool) for length in size]
                if has_norm:
                    layers.append(norm_class(out_channels))
                layers.append(select_option("activation", activation, ACTIVATIONS)())
        self.features = nn.Sequential(*layers)
        self.uses_average = select_option("readout", readout, {"flatten": False, "average": True})
        feature_count = width if self.uses_average else width * math.prod(size)
        head = build_dense_layers(feature_count, hidden, spec.outputs, activation, dropout)
        self.head = nn.Sequential(*head) if hidden else nn.Sequential(Dropout(dropout), *head)
        self.feature_dropout = Dropout(dropout if hidden and drop_features else 0.0)

        # Adam's step size is about equal for all weights: too small for the large weights of a convolution,
        # and too large for a dense layer with thousands of inputs.
        self.feature_scale = min(1.0, math.sqrt(128 / feature_count)) if balanced else 1.0
        if balanced and has_norm:
            for layer in self.features:
                if isinstance(layer, conv_class):
                    layer.weight.data *= 0.2  # under batch norm, this only raises the effective learning rate

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x if self.is_2d else x.transpose(1, 2))
        x = x.movedim(1, -1).flatten(1, -2)  # (batch, positions, channels)
        x = x.mean(1) if self.uses_average else x.flatten(1)
        return self.head(self.feature_dropout(self.feature_scale * x))
