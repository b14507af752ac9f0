"""The scaling of pixels, for training, prediction and export."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seedbed.data.batches import Batch
from seedbed.data.common.backbone import check_weights
from seedbed.data.readers.intensity import scale_values
from seedbed.data.transform import Transform


def scale_pixels(pixels: Tensor, value_range: list[float] | None = None) -> Tensor:
    """Map `pixels` of any shape from `value_range`, by default 0 to 255, to float32 from 0 to 1."""
    return (scale_values(pixels, value_range, torch) if value_range else pixels.float()) / 255


class ImageTransform(Transform):
    """Applies `scale_pixels`, and then the frozen backbone if there is one, which a checkpoint does not contain."""

    def declare_inputs(self, data: Any) -> None:
        self.backbone: nn.Module = nn.Identity()
        shape, preprocessing = data.pixel_shape, "resized"
        if data.backbone is not None:
            backbone = data.load_backbone()
            shape = data.input_shape
            preprocessing = f"resized and cropped to the central {backbone.config['crop_pct']:.0%}"
            if data.has_precomputed_features:
                check_weights(backbone, data.fitted["backbone_weights"])
                self.backbone = backbone
        self.value_range = data.value_range
        self.is_clipped = bool(data.value_range) and data.backbone is not None  # a backbone gets 8-bit images
        units = "in the units of the training files" if self.value_range else "from 0 to 255"
        self.add_input("x", shape, f"pixels {units} as (channels, height, width), {preprocessing}")

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        if data.backbone is None:
            return {"x": data.pixels[examples]}
        low, high = self.value_range or (0, 255)
        return {"x": low + (high - low) * data.get_backbone_inputs(examples)}

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        x = scale_pixels(inputs["x"], self.value_range)
        return {"x": self.backbone(x.clamp(0, 1) if self.is_clipped else x)}
