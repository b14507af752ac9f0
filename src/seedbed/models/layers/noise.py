"""Dropout from 16-bit random integers, which are several times cheaper than torch's random floats."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from seedbed.models.layers import can_use_fast_path, is_traced

INT16_VALUE_COUNT = 2**16


class RandomStream:
    """A generator of uniform 16-bit integers, seeded by the integers in `key`."""

    def __init__(self, *key: int) -> None:
        self.bit_generator = np.random.SFC64(key)
        self.generator: torch.Generator | None = None

    def draw_integers(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """Return random int16 values of `shape` on `device`."""
        return draw_from_streams([self], shape, device)[0]

    def draw_on_device(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """Like `draw_integers`, but with a torch generator on `device`, which avoids a transfer from the CPU."""
        if self.generator is None:
            self.generator = torch.Generator(device).manual_seed(int(self.bit_generator.random_raw()))
        half = INT16_VALUE_COUNT // 2
        return torch.randint(-half, half, shape, generator=self.generator, device=device, dtype=torch.int16)


def draw_from_streams(streams: Sequence[RandomStream], shape: Sequence[int], device: torch.device) -> Tensor:
    """Return random int16 values (len(streams), *shape) on `device`, with one row from each of `streams`."""
    if device.type != "cpu":
        return torch.stack([stream.draw_on_device(shape, device) for stream in streams])
    count = math.prod(shape)
    word_count = math.ceil(count / 4)  # each 64-bit word holds four integers
    rows = [stream.bit_generator.random_raw((1, word_count)) for stream in streams]
    words = np.concatenate(rows) if len(rows) > 1 else rows[0]
    integers = words.view(np.int16)[:, :count]
    return torch.from_numpy(integers.reshape(len(streams), *shape))


class StochasticLayer(nn.Module):
    """A layer that draws random numbers, by default seeded from torch's global generator.

    Training assigns a `stream` to the layers of a stackable model, so that vectorization does not change its masks.
    """

    stream: RandomStream | None = None

    def get_stream(self) -> RandomStream:
        """Return the random stream for one forward pass."""
        if self.stream is not None:
            return self.stream
        return RandomStream(int(torch.randint(2**32, (), device="cpu")))


def compute_binary_mask(integers: Tensor, rate: float) -> Tensor:
    """Threshold `integers` in place to 0 with probability `rate`, else 1. int16 casts to float faster than bool."""
    dropped_count = min(round(rate * INT16_VALUE_COUNT), INT16_VALUE_COUNT - 1)
    return integers.ge_(dropped_count - INT16_VALUE_COUNT // 2)


def compute_dropout_scale(rate: float) -> float:
    """Return the factor that preserves the mean under dropout with `rate`."""
    retained_count = INT16_VALUE_COUNT - round(rate * INT16_VALUE_COUNT)
    return INT16_VALUE_COUNT / retained_count if retained_count else 0.0


def compute_scaled_mask(integers: Tensor, rate: float, dtype: torch.dtype) -> Tensor:
    """Return the dropout mask of `dtype` for random `integers` and `rate`, scaled to a mean of 1."""
    return compute_binary_mask(integers, rate).to(dtype).mul_(compute_dropout_scale(rate))


class Dropout(nn.Dropout, StochasticLayer):
    """nn.Dropout with cheaper masks."""

    def draw_mask(self, like: Tensor, rate: float) -> Tensor:
        """Return a scaled dropout mask for `rate`, with the shape, dtype and device of `like`."""
        return compute_scaled_mask(self.get_stream().draw_integers(like.shape, like.device), rate, like.dtype)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if is_traced() or (self.stream is None and not can_use_fast_path(input)):
            return super().forward(input)
        return input * self.draw_mask(input, self.p)
