"""Image augmentation for whole batches, on the device that holds them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Augment(nn.Module):
    """Randomly augments images (batch, channels, height, width) in training mode.

    Args:
        flip: mirror each image horizontally with probability 0.5.
        shift: the maximum translation in pixels.
        erase: the probability of setting a random rectangle to zero.
    """

    def __init__(self, flip: bool, shift: int, erase: float) -> None:
        super().__init__()
        self.flip = flip
        self.shift = shift
        self.erase = erase

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        if self.flip:
            flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
            images = torch.where(flipped, images.flip(3), images)
        if self.shift:
            images = shift_randomly(images, self.shift)
        if self.erase:
            images = erase_randomly(images, self.erase)
        return images


def shift_randomly(images: Tensor, shift: int) -> Tensor:
    """Translate each of `images` (batch, channels, height, width) by up to `shift` pixels, with zero padding."""
    batch, channels, height, width = images.shape
    padded = F.pad(images, [shift] * 4)
    top, left = torch.randint(2 * shift + 1, (2, batch, 1, 1), device=images.device)
    rows = top + torch.arange(height, device=images.device)[:, None]
    columns = left + torch.arange(width, device=images.device)
    pixel_indices = (rows * padded.shape[3] + columns).view(batch, 1, -1)
    return padded.flatten(2).gather(2, pixel_indices.expand(-1, channels, -1)).view(images.shape)


def erase_randomly(images: Tensor, probability: float) -> Tensor:
    """With `probability`, zero a rectangle of 20% to 60% of the height and width in each of `images`."""
    batch, _, height, width = images.shape
    uniform, center_y, center_x, relative_height, relative_width = torch.rand(5, batch, 1, 1, 1, device=images.device)
    y = torch.arange(height, device=images.device)[:, None] / height
    x = torch.arange(width, device=images.device) / width
    in_rows = (y - center_y).abs() < 0.1 + 0.2 * relative_height
    in_columns = (x - center_x).abs() < 0.1 + 0.2 * relative_width
    return images.masked_fill(in_rows & (in_columns & (uniform < probability)), 0.0)
