"""Ridge regression on the responses to many fixed convolutions, after MiniRocket (Dempster et al., 2021)."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from sklearn.linear_model import RidgeCV
from torch import Tensor

from seedbed.baselines.base import Baseline, sample_examples, split_into_chunks
from seedbed.baselines.linear import fit_inverse_temperature

KERNEL_SIZE, KERNEL_COUNT = 9, 84  # all kernels with three weights of 2 and six of -1
FEATURES_PER_KERNEL = 119  # about 10,000 in all
MAX_DILATIONS = 32
MAX_EXAMPLES = 3000  # the fit takes cubic time


class MiniRocket(Baseline):
    """A feature is the fraction of a sequence in which one dilated kernel's response exceeds a threshold.

    Leave-one-out cross-validation selects the penalty, because these data sets often have tiny validation splits.
    """

    data: Any  # has `x` (examples, time, channels), and `lengths` if `x` is left-padded

    def fit(self, examples: np.ndarray) -> None:
        examples = sample_examples(examples, MAX_EXAMPLES)
        self.fitted = {"layers": self.sample_layers(examples)}
        x, observed = self.compute_features(examples), self.data.get_targets(examples)
        mean, std = x.mean(axis=0), x.std(axis=0)
        std[std < 1e-4] = np.inf
        is_classification = self.data.default_task == "classification"
        y = np.eye(len(self.data.labels))[observed] if is_classification else observed
        ridge = RidgeCV(np.logspace(-1, 5, 13), store_cv_results=is_classification, scoring="neg_mean_squared_error")
        ridge.fit((x - mean) / std, y)
        slopes = ridge.coef_.reshape(y.shape[1], -1).T / std[:, None]
        self.fitted |= {"slopes": slopes.astype(np.float32), "intercepts": ridge.intercept_ - mean @ slopes}
        if is_classification:
            leave_one_out_scores = ridge.cv_results_[:, :, list(ridge.alphas).index(ridge.alpha_)]
            self.fitted["sharpness"] = fit_inverse_temperature(leave_one_out_scores, observed)

    def predict(self, examples: np.ndarray) -> np.ndarray:
        slopes, task = self.fitted["slopes"], self.data.default_task
        chunks = split_into_chunks(examples, len(slopes))
        scores = np.concatenate([self.compute_features(chunk) @ slopes for chunk in chunks]) + self.fitted["intercepts"]
        if task == "classification":
            return softmax(self.fitted["sharpness"] * scores, axis=1)
        return scores.clip(0.001, 0.999) if task == "multilabel" else scores

    def get_lengths(self, examples: np.ndarray) -> np.ndarray:
        """Return the unpadded length of each of `examples`."""
        lengths = getattr(self.data, "lengths", None)
        return np.full(len(examples), self.data.x.shape[1]) if lengths is None else lengths[examples]

    def sample_layers(self, examples: np.ndarray) -> list[dict[str, Any]]:
        """Return each dilation with its kernels' channels and thresholds, sampled from `examples`."""
        generator, (_, steps, channels) = np.random.default_rng(0), self.data.x.shape
        max_dilation = max(1, (steps - 1) / (KERNEL_SIZE - 1))
        spaced = np.geomspace(1, max_dilation, MAX_DILATIONS).astype(int)
        dilations, counts = np.unique(spaced[np.arange(FEATURES_PER_KERNEL) % MAX_DILATIONS], return_counts=True)
        layers, kernels = [], build_kernels().unsqueeze(1)
        for dilation, count in zip(dilations.tolist(), counts, strict=True):
            channel_counts = (2 ** generator.uniform(0, np.log2(min(channels, 9) + 1), KERNEL_COUNT)).astype(int)
            channel_mask = generator.random((KERNEL_COUNT, channels)).argsort(axis=1) < channel_counts[:, None]
            # Each kernel's thresholds are quantiles of its response to one training example.
            sampled = generator.choice(examples, KERNEL_COUNT)
            inputs = (self.data.x[sampled] * torch.from_numpy(channel_mask).unsqueeze(1)).sum(dim=2).unsqueeze(0)
            response = F.conv1d(inputs, kernels, padding="same", dilation=dilation, groups=KERNEL_COUNT)[0]
            thresholds = [
                np.quantile(kernel_response[-length:], generator.random(count))
                for kernel_response, length in zip(response.numpy(), self.get_lengths(sampled), strict=True)
            ]
            layers.append(
                {"dilation": dilation, "channels": channel_mask, "thresholds": np.array(thresholds, np.float32)}
            )
        return layers

    def compute_features(self, examples: np.ndarray) -> np.ndarray:
        """Return the features (examples, features) of `examples`, computed in chunks."""
        chunks = split_into_chunks(examples, 10 * KERNEL_COUNT * self.data.x.shape[1])  # each fits in the CPU cache
        return np.concatenate([self.compute_positive_fractions(chunk) for chunk in chunks])

    def compute_positive_fractions(self, examples: np.ndarray) -> np.ndarray:
        """Return the features (examples, features) of one chunk of `examples`."""
        x, lengths = self.data.x[examples].mT, torch.from_numpy(self.get_lengths(examples)).view(-1, 1, 1)
        from_end = torch.arange(x.shape[2] - 1, -1, -1)
        features, kernels = [], build_kernels().unsqueeze(1)
        for layer_index, layer in enumerate(self.fitted["layers"]):
            weights = torch.from_numpy(layer["channels"]).unsqueeze(2) * kernels
            response = F.conv1d(x, weights, padding="same", dilation=layer["dilation"])
            # Every other kernel skips the ends, where it overlaps the padding.
            skips = (torch.arange(KERNEL_COUNT).view(1, -1, 1) + layer_index) % 2
            margin = torch.minimum(skips * layer["dilation"] * (KERNEL_SIZE // 2), (lengths - 1) // 2)
            valid_mask = (from_end >= margin) & (from_end < lengths - margin)
            response.masked_fill_(~valid_mask, -torch.inf)
            for thresholds in torch.from_numpy(layer["thresholds"]).T:
                # The offset keeps rounding from deciding where a response equals its threshold.
                is_above = response.clone().gt_(thresholds.unsqueeze(1) + 1e-4)
                features.append(is_above.sum(dim=2) / (lengths - 2 * margin)[:, :, 0])
        return torch.cat(features, dim=1).numpy()


def build_kernels() -> Tensor:
    """Return the fixed kernels, of shape (KERNEL_COUNT, KERNEL_SIZE)."""
    weights = torch.full((KERNEL_COUNT, KERNEL_SIZE), -1.0)
    return weights.scatter_(1, torch.tensor(list(combinations(range(KERNEL_SIZE), 3))), 2.0)
