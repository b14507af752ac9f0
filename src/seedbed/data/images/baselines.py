"""Baselines for images: linear models on principal components, and on responses to random patches."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F

from seedbed.baselines.base import Baseline, Constant, sample_examples
from seedbed.baselines.features import Features, fit_principal_components
from seedbed.baselines.linear import Logistic, RidgeClassifier
from seedbed.data.images.transform import scale_pixels

MAX_SIDE = 32  # larger images are downsampled to this height and width
BATCH_SIZE = 64
COMPONENT_COUNT = 200
FILTER_COUNT, PATCH_SIZE, GRID_SIZE = 48, 5, 5


def create_baselines(data: Any) -> dict[str, Baseline]:
    """Return the baselines for the `Images` DataModule `data`, by name."""
    downsampled = DownsampledImages(data)
    baselines = {"majority": Constant(data), "logistic": Logistic(data, PrincipalComponents(downsampled), (0.1, 1.0))}
    if min(data.pixel_shape[1:]) >= 2 * PATCH_SIZE:
        baselines["patch_ridge"] = RidgeClassifier(data, PatchResponses(downsampled), (1e-3, 1e-2, 1e-1, 1.0))
    return baselines


class DownsampledImages:
    """The images of `data` at no more than MAX_SIDE x MAX_SIDE, so that streamed images are decoded only once."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def get_intensities(self, examples: np.ndarray) -> np.ndarray:
        """Return the pixels of `examples` as (n, channels, height, width), on the scale 0 to 255."""
        if max(self.data.pixel_shape[1:]) <= MAX_SIDE:
            return self.data.get_intensities(examples)
        return self._pixels[examples]

    @cached_property
    def _pixels(self) -> np.ndarray:
        shape = len(self.data.pixels), self.data.pixel_shape[0], MAX_SIDE, MAX_SIDE
        pixels = np.empty(shape, np.float32 if self.data.value_range else np.uint8)
        for rows in np.split(np.arange(len(pixels)), range(BATCH_SIZE, len(pixels), BATCH_SIZE)):
            images = torch.from_numpy(self.data.get_intensities(rows)).float()
            pixels[rows] = F.adaptive_avg_pool2d(images, MAX_SIDE).round().numpy()
        return pixels


class ImageFeatures(Features):
    """Features that are computed from the `downsampled` images, batch by batch."""

    def __init__(self, downsampled: DownsampledImages) -> None:
        super().__init__(downsampled.data)
        self.downsampled = downsampled

    def copy_for_data(self, data: Any) -> Self:
        features = super().copy_for_data(data)
        features.downsampled = DownsampledImages(data)
        return features

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        """Map `images` (n, channels, height, width) to (n, features)."""
        raise NotImplementedError

    def get_images(self, examples: np.ndarray) -> torch.Tensor:
        """Return the images of `examples` as (n, channels, height, width), on the scale 0 to 1."""
        return scale_pixels(torch.from_numpy(self.downsampled.get_intensities(examples)))

    def compute_matrix(self, examples: np.ndarray) -> np.ndarray:
        feature_count = self.extract_features(self.get_images(examples[:1])).shape[1]
        matrix = np.empty((len(examples), feature_count), np.float32)
        for start in range(0, len(examples), BATCH_SIZE):
            matrix[start : start + BATCH_SIZE] = self.extract_features(
                self.get_images(examples[start : start + BATCH_SIZE])
            ).numpy()
        return matrix


class PrincipalComponents(ImageFeatures):
    """The leading principal components keep logistic regression's accuracy at a fraction of its time."""

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        return fit_principal_components(
            self.get_images(sample_examples(train, 3000)).flatten(1).numpy(), COMPONENT_COUNT
        )

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        return (images.flatten(1) - torch.from_numpy(self.fitted["mean"])) @ torch.from_numpy(self.fitted["directions"])


class PatchResponses(ImageFeatures):
    """Whitened patches of training images, used as fixed filters (after Coates, Lee and Ng, 2011)."""

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        sampled = sample_examples(train, 3000)
        images = self.get_images(sampled[:: max(1, len(sampled) // 300)])
        patches = F.unfold(images, PATCH_SIZE, stride=2).transpose(1, 2).flatten(0, 1)
        patches = patches - patches.mean(dim=1, keepdim=True)
        variances, basis = torch.linalg.eigh(patches.T @ patches / len(patches))
        whitening = basis / (variances + 0.1 * variances.mean() + 1e-8).sqrt() @ basis.T
        generator = torch.Generator().manual_seed(0)
        patch_indices = torch.multinomial(
            patches.norm(dim=1) + 1e-8, FILTER_COUNT, replacement=True, generator=generator
        )
        filters = F.normalize(patches[patch_indices] @ whitening) @ whitening
        return {"filters": filters.view(FILTER_COUNT, -1, PATCH_SIZE, PATCH_SIZE).numpy()}

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        filters = torch.from_numpy(self.fitted["filters"]).to(memory_format=torch.channels_last)
        response = F.conv2d(images, filters).relu_()
        return F.adaptive_avg_pool2d(response, GRID_SIZE).sqrt_().flatten(1)
