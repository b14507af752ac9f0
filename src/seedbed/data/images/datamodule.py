"""The DataModule for image classification."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seedbed.data.base import Batch, DataSpec, Source
from seedbed.data.common.backbone import check_weights, compute_features, compute_weights_hash, get_cached_features
from seedbed.data.common.duplicates import find_vector_clusters, group_near_duplicates, merge_groups
from seedbed.data.common.examples import Examples
from seedbed.data.images.transform import ImageTransform, scale_pixels
from seedbed.data.readers.images import ImageSet, read_images, read_unlabelled_images
from seedbed.data.readers.intensity import fit_value_range, scale_values, to_uint8
from seedbed.data.readers.pixels import open_image
from seedbed.errors import UserError
from seedbed.models.backbones import ImageBackbone
from seedbed.utils.hashing import compute_hash, hash_files
from seedbed.utils.validation import NonNegativeInt, PositiveInt, StrictBool, UnitInterval

LARGE_IMAGE_PIXELS = 128 * 128  # from this size on, the default batch is small


@dataclass(eq=False, kw_only=True)
class Images(Examples):
    """Images from one directory per class, or from idx files. They are scaled per batch, to (n, channels, h, w).

    Args:
        batch_size: None selects 16 to 128, by the number and size of the images.
        size: [height, width]. None keeps the most frequent size up to 64 x 64.
        channels: 1 or 3. None selects 3 if any image has color.
        class_names: Names for the classes 0, 1, ...
        flip: Whether training flips half of the images horizontally.
        shift: The maximum random translation in training, in pixels.
        erase: The fraction of training images in which a rectangle is erased.
        backbone: The name of a pretrained timm model. Set by model=pretrained.
        frozen: Whether the backbone's weights stay fixed. Set by model=pretrained.
    """

    has_static_examples = True
    is_exportable = True

    kind = "images"
    network_keys = ("flip", "shift", "erase", "backbone", "frozen")

    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    size: list[PositiveInt] | None = None
    channels: Literal[1, 3] | None = None
    class_names: list[str] | None = None
    flip: StrictBool = False
    shift: NonNegativeInt = 0
    erase: UnitInterval = 0.0
    backbone: str | None = None
    frozen: StrictBool = True

    @property
    def has_precomputed_features(self) -> bool:
        """Whether batches hold a frozen backbone's features. Augmentation rules that out."""
        return self.backbone is not None and self.frozen and not (self.flip or self.shift or self.erase)

    @property
    def default_scheduler(self) -> str:
        """Cosine decay: a constant learning rate costs a CNN about one point of accuracy."""
        return "cosine"

    @property
    def pixel_shape(self) -> tuple[int, ...]:
        """(channels, height, width) of `pixels`. It is also the input shape, unless there is a backbone."""
        return tuple(self.fitted["pixel_shape"])

    @property
    def value_range(self) -> list[float] | None:
        """The raw values that become 0 and 1, for 16-bit and float images. None for 8-bit images."""
        return self.fitted.get("value_range")

    def load(self) -> None:
        images = read_images(self.resolve_path(), self.size, self.channels)
        self.set_images(images)
        output_count = self.set_classes(images.labels)
        self.apply_class_names()
        clusters = find_vector_clusters(images.signatures, self.targets)
        groups = group_near_duplicates(self, images.duplicate_ids, clusters, images.names, images.splits)
        self.split_examples(images.names, groups, images.splits)
        if images.is_raw:
            low, high = self.fitted["value_range"] = fit_value_range(self.pixels, self.splits["train"])
            self.record_message(
                f"the images are 16-bit or float; the training values {low:g} to {high:g} become 0 to 1"
            )
        shape = self.fitted["pixel_shape"] = self.pixels.shape[1:]
        if self.backbone is not None:
            shape = self.prepare_backbone()
        self.batch_size = self.batch_size or choose_batch_size(len(self.splits["train"]), shape)
        self.spec = DataSpec(shape, output_count, flip=self.flip, shift=self.shift, erase=self.erase)

    def prepare_backbone(self) -> tuple[int, ...]:
        """Return the model's input shape with a backbone. Precompute its features if possible, through the cache."""
        backbone = self.load_backbone()
        if not self.has_precomputed_features:
            return self.input_shape
        weights = self.fitted["backbone_weights"] = compute_weights_hash(backbone)
        names = self.names.tolist()
        key = compute_hash(weights, backbone.config, self.input_shape, self.channels, hash_files(self.files), names)
        key = compute_hash(key, self.value_range) if self.value_range else key
        self.features = get_cached_features(backbone, self.get_backbone_inputs, np.arange(len(names)), key)
        return (backbone.width,)

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "Images":
        """Return a shallow copy whose `value_range` is fitted on `train_splits`. 8-bit images have none to fit."""
        if not self.value_range or type(self).load is not Images.load:  # a subclass may have changed the inputs
            return self
        data = copy.copy(self)
        data.train_splits, data.messages = [name for name in train_splits if name in self.splits], []
        data.fitted = self.fitted | {"value_range": fit_value_range(self.pixels, data.get_train_examples())}
        if self.has_precomputed_features:
            data.prepare_backbone()
        return data

    def apply_class_names(self) -> None:
        """Rename the classes 0, 1, ... to `class_names`."""
        if not self.class_names:
            return
        names_by_index = {str(index): name for index, name in enumerate(self.class_names)}
        if set(self.labels or ()) == set(names_by_index):
            self.labels = [names_by_index[label] for label in self.labels or ()]
            self.fitted["class_names"] = names_by_index
        else:
            self.messages.append(f"data.class_names is not used: the classes are not 0 to {len(names_by_index) - 1}")

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        channels, *size = self.pixel_shape
        images = read_unlabelled_images(require_paths(source), size, channels, self.value_range is not None)
        self.set_new_images(images)
        return self.set_unlabelled(images.names)

    def load_labelled(self, source: Source) -> np.ndarray:
        paths = require_paths(source)
        if len(paths) > 1:
            raise UserError(
                f"Labelled images need one path, got {len(paths)}. Give the parent of the class directories."
            )
        channels, *size = self.pixel_shape
        images = read_images(paths[0], size, channels, self.value_range is not None)
        self.set_new_images(images)
        names = self.fitted.get("class_names", {})
        labels = [names.get(label, label) for label in images.labels or ()]
        clusters = find_vector_clusters(images.signatures, pd.factorize(np.array(labels))[0])
        return self.set_labelled(images.names, labels, merge_groups(images.duplicate_ids, clusters))

    def set_images(self, images: ImageSet) -> None:
        """Store the unscaled pixels, the signatures and the messages of `images`."""
        self.pixels, self.signatures, self.messages = images.pixels, images.signatures, images.notes
        self.sources = [] if self.backbone is None else images.sources

    def set_new_images(self, images: ImageSet) -> None:
        """Store the `images` to predict, and compute their backbone features if the model takes those."""
        self.set_images(images)
        if self.backbone is not None:
            backbone = self.load_backbone()
            if self.has_precomputed_features:
                check_weights(backbone, self.fitted["backbone_weights"])
                self.features = compute_features(backbone, self.get_backbone_inputs, np.arange(len(images.names)))

    def load_backbone(self) -> ImageBackbone:
        """Return the backbone, after setting `input_shape` and `preprocess` for it."""
        backbone = ImageBackbone(str(self.backbone))
        self.input_shape = (3, *(self.size or backbone.config["input_size"][1:]))
        self.preprocess = backbone.create_preprocessor(self.input_shape)
        try:
            with torch.no_grad():
                backbone.eval()(torch.zeros(1, *self.input_shape))
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"{backbone.name} cannot read images of shape {self.input_shape}. Set data.size=null for its default."
            ) from error
        _, height, width = self.input_shape
        self.messages.append(f"{backbone.name} reads the original files, at {height} x {width}")
        return backbone

    def get_backbone_inputs(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        """Return the images `rows` as (n, *input_shape), decoded from the files: `pixels` may be downsampled."""
        side = max(self.input_shape)
        images = (open_image(self.sources[row], side, self.channels or 3, self.value_range) for row in rows)
        return scale_pixels(torch.stack([self.preprocess(image.convert("RGB")) for image in images]))

    def gather(self, examples: Tensor) -> Batch:
        rows = examples.numpy()
        if self.has_precomputed_features:
            x = torch.from_numpy(self.features[rows])
        elif self.backbone is not None:
            x = self.get_backbone_inputs(rows)
        else:
            x = scale_pixels(torch.from_numpy(self.pixels[rows]), self.value_range)
        return {"x": x, "observed": torch.from_numpy(self.targets[rows])}

    def get_intensities(self, examples: np.ndarray) -> np.ndarray:
        """Return the pixels of `examples` as (n, channels, height, width), on the scale 0 to 255."""
        return scale_values(self.pixels[examples], self.value_range) if self.value_range else self.pixels[examples]

    def get_display_inputs(self, examples: np.ndarray) -> np.ndarray:
        return to_uint8(self.get_intensities(examples))

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.images.baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def create_transform(self) -> ImageTransform:
        return ImageTransform(self)


def choose_batch_size(example_count: int, shape: Sequence[int]) -> int:
    """Return a batch size that is small for a large input `shape` (memory) or a small `example_count` (steps)."""
    if np.prod(shape[1:]) >= LARGE_IMAGE_PIXELS:
        return 16
    return next((size for size in (128, 64, 32) if example_count >= 50 * size), 16)


def require_paths(source: Source) -> list[Path]:
    """Return `source` if it is a list of paths, and raise UserError otherwise."""
    if not isinstance(source, list):
        raise UserError("This model classifies images: give it image files or directories, not a table.")
    return source
