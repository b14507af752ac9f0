"""The wrapper that adds token embedding, augmentation and covariates to any model."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.data.base import Batch, DataSpec
from seedbed.errors import UserError
from seedbed.models.augment import Augment
from seedbed.models.capabilities import get_capabilities
from seedbed.models.layers import is_traced
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.capabilities import is_declared


class Network(nn.Module):
    """Encodes a batch as the input of `model`, and combines the model's output with the batch's covariates.

    It has no parameters of its own unless the data has tokens or covariates.

    Args:
        make_model: a model class, or a factory, that takes a `Spec`.
        data_spec: the description of the batches.
        outputs: the number of output values per example.
        affine: add covariates to the model's output linearly, instead of through dense layers.
    """

    def __init__(
        self, make_model: Callable[[Spec], nn.Module], data_spec: DataSpec, outputs: int, affine: bool = False
    ) -> None:
        super().__init__()
        self.data_spec = data_spec
        shape = tuple(data_spec.shape)
        augmentations = data_spec.flip, data_spec.shift, data_spec.erase
        self.augment = Augment(*augmentations) if any(augmentations) else None
        if data_spec.embedding:
            self.embedding = nn.Embedding(data_spec.vocabulary, data_spec.embedding)
            nn.init.normal_(self.embedding.weight, std=0.001 if data_spec.bag else 0.05)
            self.word_dropout = Dropout(data_spec.word_dropout)
            shape = (data_spec.embedding,) if data_spec.bag else (shape[0], data_spec.embedding)

        has_head = (data_spec.context or data_spec.codes) and not affine
        width = data_spec.context_width if has_head else outputs
        self.spec = Spec(shape, width, () if has_head else tuple(data_spec.target_shape), data_spec.continuous)
        self.model = make_model(self.spec)
        if hasattr(self.model, "training_step"):
            raise UserError(
                f"{type(self.model).__name__}.training_step would be ignored. Set model._target_ to a subclass of "
                "lightning.LightningModule, or to an nn.Module without that method."
            )
        self.is_ensemble = get_capabilities(self.model).ensemble_size is not None

        self.context = Linear(data_spec.context, width, bias=False) if data_spec.context else None
        # Zero initialization: a category that is absent from the train split has no effect.
        self.codes = nn.Parameter(torch.zeros(data_spec.codes, width)) if data_spec.codes else None
        self.head = None
        if has_head:
            self.head = nn.Sequential(nn.ReLU(), Linear(width, width), nn.ReLU(), Linear(width, outputs))

    @property
    def stackable(self) -> bool:
        """Whether a sweep may vectorize this network: the model declares it, and its input needs no encoding."""
        return is_declared(self.model, "stackable") and not self.data_spec.vocabulary and self.augment is None

    def encode_inputs(self, batch: Batch) -> Tensor:
        """Return the model's input (batch, *spec.shape): `batch["x"]`, embedded or augmented if the data says so."""
        x, data_spec = batch["x"], self.data_spec
        if data_spec.bag:
            return self.encode_bag(x, batch["strength"])
        if data_spec.embedding:
            return self.word_dropout(self.embedding(x))
        return self.augment(x) if self.augment else x

    def encode_bag(self, token_ids: Tensor, weights: Tensor) -> Tensor:
        """Sum the embeddings or one-hot vectors of `token_ids` (batch, tokens) with `weights` (batch, tokens)."""
        if not self.data_spec.embedding:
            return weights.new_zeros(token_ids.shape[0], self.data_spec.vocabulary).scatter_add_(1, token_ids, weights)
        if is_traced():  # tracing does not support data-dependent shapes
            return (self.embedding(token_ids) * weights.unsqueeze(2)).sum(1)
        mask = weights != 0
        token_counts = mask.sum(1)
        offsets = token_counts.cumsum(0) - token_counts
        weights = self.word_dropout(weights[mask])
        return F.embedding_bag(token_ids[mask], self.embedding.weight, offsets, mode="sum", per_sample_weights=weights)

    def forward(self, batch: Batch) -> Tensor:
        """Return (batch, outputs), or (batch, ensemble_size, outputs) for an ensemble in training mode."""
        y = self.model(self.encode_inputs(batch))
        if not isinstance(y, Tensor):
            raise RuntimeError(f"forward must return one tensor, got {type(y).__name__}")
        if self.is_ensemble:
            y = y.transpose(0, 1)  # the covariates broadcast over the leading ensemble axis
        elif y.dim() != 2:
            y = y.reshape(y.shape[0], -1)
        if self.context is not None:
            y = y + self.context(batch["context"])
        if self.codes is not None:
            y = y + F.embedding(batch["codes"], self.codes).sum(1)
        if self.head is not None:
            y = self.head(y)
        if self.is_ensemble:
            return y.transpose(0, 1) if self.training else y.mean(0)
        return y
