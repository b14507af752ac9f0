"""The optional features of a model, in one protocol."""

from typing import Any, ClassVar


class ModelCapabilities:
    """A mixin for optional features: write `class Model(ModelCapabilities, nn.Module)` and override what applies.

    On a model that does not inherit from this class, attributes with these names are ignored.

    Two guarantees need no mixin. A class sets them to True in its own body, and a subclass never inherits them:
        stackable: `forward` is stateless and supports `torch.vmap`, so a sweep may vectorize several instances.
        supports_meta_device: the constructor loads nothing, so the model's size can be checked before allocation.

    Attributes:
        is_affine: `Network` adds covariates to the model's output linearly, instead of through dense layers.
        ensemble_size: `forward` returns (batch, ensemble_size, outputs). Each ensemble member has its own loss,
            and their outputs are averaged for prediction.
        receptive_field: the number of time steps that affect the output. A run warns if its window is longer.
    """

    is_affine: ClassVar[bool] = False
    ensemble_size: int | None = None
    receptive_field: int | None = None

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Return optimizer parameter groups for the base learning rate `lr`. Omitted parameters use `lr`."""
        return []

    @classmethod
    def get_data_config(cls, **arguments: Any) -> dict[str, Any]:
        """Return the DataModule arguments that the model requires, given its constructor `arguments`."""
        return {}


def get_capabilities(model: Any) -> ModelCapabilities:
    """Return `model`, an instance or a class, if it inherits from `ModelCapabilities`, and otherwise the defaults."""
    model_class = model if isinstance(model, type) else type(model)
    return model if issubclass(model_class, ModelCapabilities) else ModelCapabilities()
