"""Convolution, pooling and batch normalization in the channels-last memory layout, which is fastest in oneDNN."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.models.layers import can_use_fast_path


def sequence_to_image(x: Tensor) -> Tensor:
    """Convert `x` (batch, channels, time) to a channels-last image (batch, channels, 1, time)."""
    return x.mT.contiguous().unsqueeze(1).permute(0, 3, 1, 2)


def image_to_sequence(image: Tensor) -> Tensor:
    """Invert `sequence_to_image` for `image`. Permuting first keeps the gradient channels-last too."""
    return image.permute(0, 2, 3, 1).squeeze(1).mT


def to_channels_last(images: Tensor) -> Tensor:
    """Return `images` in channels-last layout. Unlike `Tensor.contiguous`, this also restrides a single channel."""
    pixels = images.permute(0, 2, 3, 1)
    return pixels.reshape(-1).view(pixels.shape).permute(0, 3, 1, 2)


def is_channels_last(x: Tensor) -> bool:
    """Return whether `x` (batch, channels, time) has channels-last memory and can use the fast path."""
    return can_use_fast_path(x) and x.dim() == 3 and x.mT.is_contiguous()


class Conv1d(nn.Conv1d):
    """nn.Conv1d as a 2D convolution, since only that has a channels-last kernel."""

    def forward(self, input: Tensor) -> Tensor:
        if not can_use_fast_path(input) or input.dim() != 3 or self.padding_mode != "zeros":
            return super().forward(input)
        output = F.conv2d(
            sequence_to_image(input),
            self.weight.unsqueeze(2),
            stride=(1, *self.stride),
            padding=self.padding if isinstance(self.padding, str) else (0, *self.padding),
            dilation=(1, *self.dilation),
            groups=self.groups,
        )
        if self.bias is not None:
            output.add_(self.bias.view(-1, 1, 1))  # added separately, since oneDNN's bias gradient is slow
        return image_to_sequence(output)


class Conv2d(nn.Conv2d):
    """nn.Conv2d with a channels-last output. Flatten that with `.flatten` or `.reshape`, not `.view`."""

    def forward(self, input: Tensor) -> Tensor:
        if not can_use_fast_path(input) or input.dim() != 4:
            return super().forward(input)
        if self.kernel_size == (1, 1) and self.padding == (0, 0) and self.stride != (1, 1):
            # Subsample first: the backward pass of torch's strided 1 x 1 channels-last kernel can corrupt the heap.
            subsampled = to_channels_last(input[:, :, :: self.stride[0], :: self.stride[1]])
            return F.conv2d(subsampled, self.weight, self.bias, groups=self.groups)
        return super().forward(to_channels_last(input))


class MaxPool1d(nn.MaxPool1d):
    """nn.MaxPool1d that preserves a channels-last layout."""

    def forward(self, input: Tensor) -> Tensor:
        sizes: list = [self.kernel_size, self.stride, self.padding, self.dilation]
        if self.return_indices or not is_channels_last(input) or not all(isinstance(size, int) for size in sizes):
            return super().forward(input)
        kernel, stride, padding, dilation = sizes
        output = F.max_pool2d(
            sequence_to_image(input), (1, kernel), (1, stride), (0, padding), (1, dilation), self.ceil_mode
        )
        return image_to_sequence(output)


class MaxPool2x2Function(torch.autograd.Function):
    """2 x 2 max pooling of (batch, height, width, channels). As in torch, a tie selects the first element.

    It avoids the stock kernel's 64-bit index per output and its scatter in the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        left, right = x.unflatten(2, (-1, 2)).unbind(3)
        rows = torch.maximum(left, right)
        upper, lower = rows.unflatten(1, (-1, 2)).unbind(2)
        output = torch.maximum(upper, lower)
        if ctx.needs_input_grad[0]:  # float masks multiply several times faster than Boolean ones
            is_right_max = torch.gt(right, left, out=torch.empty_like(rows))
            is_lower_max = torch.gt(lower, upper, out=torch.empty_like(output))
            ctx.save_for_backward(is_right_max, is_lower_max)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        is_right_max, is_lower_max = ctx.saved_tensors
        grad_rows = route_gradient_to_maxima(grad_output, is_lower_max, axis=1)
        return route_gradient_to_maxima(grad_rows, is_right_max, axis=2)


def route_gradient_to_maxima(gradient: Tensor, is_second_max: Tensor, axis: int) -> Tensor:
    """Double `axis` of `gradient`: in each pair, the maximum per `is_second_max` gets the gradient, the other 0."""
    if torch.is_grad_enabled():  # for a second derivative, which `out=` would not record
        second = gradient * is_second_max
        return torch.stack([gradient - second, second], axis + 1).flatten(axis, axis + 1)
    shape = list(gradient.shape)
    shape.insert(axis + 1, 2)
    pairs = gradient.new_empty(shape)
    first, second = pairs.unbind(axis + 1)
    torch.mul(gradient, is_second_max, out=second)
    torch.sub(gradient, second, out=first)
    return pairs.flatten(axis, axis + 1)


class MaxPool2d(nn.MaxPool2d):
    """nn.MaxPool2d, with a fast path for 2 x 2 pooling of a channels-last image of even height and width."""

    def forward(self, input: Tensor) -> Tensor:
        is_2x2 = (self.kernel_size, self.stride, self.padding, self.dilation) == (2, 2, 0, 1)
        if is_2x2 and not self.return_indices and can_use_fast_path(input) and input.dim() == 4:
            pixels = input.permute(0, 2, 3, 1)
            if pixels.is_contiguous() and pixels.shape[1] % 2 == 0 and pixels.shape[2] % 2 == 0:
                return MaxPool2x2Function.apply(pixels).permute(0, 3, 1, 2)
        return super().forward(input)


class BatchNorm1d(nn.BatchNorm1d):
    """nn.BatchNorm1d that preserves a channels-last layout."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_channels_last(input):
            return super().forward(input)
        batch, channels, time = input.shape
        steps = input.mT.flatten(0, 1)
        return super().forward(steps).view(batch, time, channels).mT
