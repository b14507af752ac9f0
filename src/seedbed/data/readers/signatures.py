"""A short vector for each image that hardly changes when it is re-encoded, resized or brightened."""

import numpy as np
from scipy.fft import dctn

MAX_FREQUENCIES = 8  # along each axis
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MIN_CONTRAST = 0.02  # of the full scale, so that the noise of a flat image is not amplified
COLOR_WEIGHT = 0.5


def compute_signatures(pixels: np.ndarray) -> np.ndarray:
    """Return the low spatial frequencies of `pixels` (n, channels, height, width; 0 to 255), and their mean color."""
    values = pixels.astype(np.float32) / 255
    gray = np.einsum("nchw,c->nhw", values, LUMA) if values.shape[1] == 3 else values[:, 0]
    rows, columns = (min(side, max(4, min(side // 2, MAX_FREQUENCIES))) for side in gray.shape[1:])
    spectrum = dctn(gray, axes=(1, 2), norm="ortho")[:, :rows, :columns].reshape(len(gray), -1)[:, 1:]
    spectrum /= np.sqrt(gray[0].size)  # its norm is now the standard deviation of the blurred image
    spectrum /= np.hypot(np.linalg.norm(spectrum, axis=1, keepdims=True), MIN_CONTRAST)
    return np.column_stack([spectrum, COLOR_WEIGHT * values.mean((2, 3)) / values.shape[1] ** 0.5])
