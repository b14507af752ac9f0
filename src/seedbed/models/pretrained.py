"""Transfer learning from a pretrained image or text model."""

from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.errors import UserError
from seedbed.models.backbones import ImageBackbone, TextBackbone
from seedbed.models.capabilities import ModelCapabilities
from seedbed.models.layers.dense import Linear
from seedbed.models.layers.noise import Dropout
from seedbed.models.spec import Spec
from seedbed.utils.validation import FractionBelowOne, PositiveFloat, StrictBool, check_value


class Pretrained(ModelCapabilities, nn.Module):
    """A linear head on a pretrained backbone: a timm model for images, or a Hugging Face encoder for text.

    The DataModule computes the features of a frozen backbone once (data/common/backbone.py), and this model is
    then only the head. Augmented images pass through the backbone at every step, even if it is frozen.

    Args:
        spec: the input and output sizes.
        name: a timm or Hugging Face model name, a local directory, or "auto" for the default backbone.
        frozen: train only the head. False also fine-tunes the backbone.
        backbone_lr_factor: the backbone's learning rate, as a multiple of the optimizer's.
        dropout: the dropout rate on the features.
    """

    def __init__(
        self,
        spec: Spec,
        name: str = "auto",
        frozen: StrictBool = True,
        backbone_lr_factor: PositiveFloat = 0.1,
        dropout: FractionBelowOne = 0.1,
    ) -> None:
        super().__init__()
        self.frozen = frozen
        self.backbone_lr_factor = backbone_lr_factor
        self.backbone: ImageBackbone | TextBackbone | None = None
        if len(spec.shape) == 3:
            self.backbone = ImageBackbone(name).requires_grad_(not frozen)
        elif not frozen:
            self.backbone = TextBackbone(name)
            self.register_load_state_dict_pre_hook(match_stored_pooling)
        self.dropout = Dropout(dropout)
        self.head = Linear(spec.shape[0] if self.backbone is None else self.backbone.width, spec.outputs)
        # Zero initialization: a random head would backpropagate noise into the backbone in the first steps.
        nn.init.zeros_(self.head.weight)
        self.train()

    @classmethod
    def get_data_config(cls, name: str = "auto", frozen: bool = True, **_: Any) -> dict[str, Any]:
        check_value("model.frozen", frozen, StrictBool)
        return {"backbone": str(name), "frozen": frozen}

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        groups = [{"params": list(self.head.parameters()), "lr": lr}]
        if self.backbone is not None and not self.frozen:
            groups.append({"params": list(self.backbone.parameters()), "lr": lr * self.backbone_lr_factor})
        return groups

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.backbone is not None and self.frozen:
            self.backbone.eval()  # also freezes the batch normalization statistics
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.backbone is not None:
            x = self.backbone(x)
        # Feature magnitudes differ between backbones. Normalizing them lets one learning rate work for all.
        return self.head(self.dropout(F.layer_norm(x, x.shape[1:])))


def match_stored_pooling(model: Pretrained, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Switch a fine-tuned `model` to mean pooling if the `state_dict` that it loads at `prefix` declares none."""
    backbone = model.backbone
    if not isinstance(backbone, TextBackbone) or backbone.pooling is None or f"{prefix}head.weight" not in state_dict:
        return
    stored_signature = state_dict.get(f"{prefix}backbone.pooling.signature")
    if stored_signature is None:
        backbone.pooling = None
        if model.head.weight.shape[1] != backbone.width:
            model.head = Linear(backbone.width, len(model.head.weight)).to(model.head.weight)
    elif stored_signature.tolist() != backbone.pooling.signature.tolist():
        raise UserError(
            f"{backbone.name} now declares another pooling ({', '.join(backbone.pooling.modes)}) than this run was "
            "trained with. Restore its modules.json and pooling config, or train again."
        )
