"""16-bit and float images. Their units are unknown, so the range that becomes 0 to 255 is fitted on training images."""

from types import ModuleType
from typing import Any

import numpy as np

MAX_SAMPLED_IMAGES, MAX_SAMPLED_VALUES = 256, 4096
TAIL_FRACTION = 0.01  # of the values at each end, such as dead and saturated pixels


def fit_value_range(pixels: Any, rows: np.ndarray) -> list[float]:
    """Return the 1st and 99th percentile of the images `rows` of `pixels`, or their extremes if those are equal."""
    generator, samples = np.random.default_rng(0), []
    for row in generator.permutation(rows)[:MAX_SAMPLED_IMAGES]:
        image = pixels[np.array([row])].ravel()
        samples.append(image if image.size <= MAX_SAMPLED_VALUES else generator.choice(image, MAX_SAMPLED_VALUES))
    values = np.concatenate(samples)
    values = values[~np.isnan(values)]
    for fraction in (TAIL_FRACTION, 0.0) if len(values) else ():
        low, high = np.quantile(values, [fraction, 1 - fraction]).tolist()
        if low < high:
            return [low, high]
    low = float(values[0]) if len(values) else 0.0
    return [low, low + max(1.0, abs(low))]


def scale_values(values: Any, value_range: list[float], library: ModuleType = np) -> Any:
    """Map `values` from `value_range` to 0..255. Values beyond it grow logarithmically, and NaN becomes 0.

    `library` is the module of `values`, numpy or torch.
    """
    low, high = value_range
    fractions = library.where(library.isnan(values), 0.0, (values - low) / (high - low))
    clipped = fractions.clip(0, 1)
    excess = fractions - clipped
    return 255 * (clipped + library.sign(excess) * library.log1p(abs(excess)))


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Round and clip `pixels`, on the scale 0..255, to uint8."""
    return pixels if pixels.dtype == np.uint8 else pixels.round().clip(0, 255).astype(np.uint8)
