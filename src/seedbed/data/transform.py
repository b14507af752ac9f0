"""The base class of each domain's scaling, which training, prediction and the ONNX export share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seedbed.data.batches import Batch


class Transform(nn.Module):
    """Maps raw inputs to a network's batch (here unchanged), and the network's output to original units.

    A subclass overrides `declare_inputs`, `get_raw_inputs` and `forward`. `data` is the loaded DataModule.
    """

    def __init__(self, data: Any) -> None:
        super().__init__()
        self.shapes: dict[str, tuple[int | None, ...]] = {}  # of one example; None marks a dynamic axis
        self.dtypes: dict[str, torch.dtype] = {}
        self.descriptions: dict[str, str] = {}
        self.tables: dict[str, Any] = {}  # the column, category or word lists that `descriptions` refer to
        self.target_center, self.target_scale = to_float32_tensor(0), to_float32_tensor(1)  # used by `unscale`
        self.low, self.high = -np.inf, np.inf  # the valid range of predictions
        self.declare_inputs(data)

    def declare_inputs(self, data: Any) -> None:
        """Call `add_input` for each raw input, and copy the fitted statistics from `data`."""
        self.add_input("x", data.spec.shape, "an example as the DataModule yields it")

    def add_input(self, name: str, shape: Any, description: str, dtype: torch.dtype = torch.float32) -> None:
        """Declare the raw input `name`, with the `shape` of one example, a `description` and a `dtype`."""
        self.shapes[name] = tuple(shape)
        self.dtypes[name] = dtype
        self.descriptions[name] = description

    def get_dynamic_axes(self, name: str) -> list[int]:
        """Return the axes of the input `name` whose length may vary, including the batch axis 0."""
        return [axis for axis, length in enumerate((None, *self.shapes[name])) if length is None]

    def create_example_inputs(self, batch: int) -> dict[str, Tensor]:
        """Return `batch` random examples of each input. Their values lie in [0, 2), which is valid for all inputs."""
        generator = torch.Generator().manual_seed(0)
        inputs = {}
        for name, shape in self.shapes.items():
            lengths = [batch + 1 if length is None else length for length in shape]
            inputs[name] = (2 * torch.rand(batch, *lengths, generator=generator)).to(self.dtypes[name])
        return inputs

    def get_export_inputs(self, data: Any, examples: np.ndarray) -> dict[str, np.ndarray]:
        """Return the raw inputs of `examples` in `data`, as arrays of the declared dtypes."""
        values = self.get_raw_inputs(data, examples, data.gather(torch.from_numpy(examples)))
        return {name: torch.as_tensor(values[name]).to(dtype).numpy() for name, dtype in self.dtypes.items()}

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        """Return the unscaled inputs of `examples` in `data`. `batch` is the result of `data.gather(examples)`."""
        return batch

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        """Convert the raw `inputs`, each (batch, *shape), to the network's batch."""
        return inputs

    def unscale(self, predicted: Tensor, batch: Batch) -> Tensor:
        """Convert `predicted` (batch, outputs) to original units. `batch` may hold a per-example center and scale."""
        center, scale = batch.get("center", self.target_center), batch.get("scale", self.target_scale)
        return (center + scale * predicted).clamp(self.low, self.high)


def to_float32_tensor(values: Any) -> Tensor:
    """Return a float32 tensor with a copy of `values`."""
    return torch.tensor(np.asarray(values, np.float32))


def standardize(x: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    """Return (x - mean) / sd, with 0 where `x` is NaN."""
    return torch.where(x.isnan(), 0.0, (x - mean) / sd)
