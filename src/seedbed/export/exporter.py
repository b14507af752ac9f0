"""Export of a run to one ONNX file, whose inputs and predictions are in original units."""

import copy
import json
import logging
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seedbed.data.base import Data
from seedbed.data.transform import Transform
from seedbed.errors import UserError, import_extra
from seedbed.export.onnx_files import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, fill_checksum, require_replaceable
from seedbed.export.overrides import require_exportable
from seedbed.inference.reader import InputReader, InputSource, resolve_source
from seedbed.results import files
from seedbed.tasks.base import Task
from seedbed.training.artifacts.checkpoint import load_model
from seedbed.utils.storage import write_atomically

CHECK_BATCH_SIZE = 16
NETWORK_ONLY_DESCRIPTION = "the network on a random input; pass --check INPUT to compare with seedbed predict"
MAX_CHECKED_EXAMPLES = 256
TOLERANCE = 1e-3  # relative to the range of the predictions

Reference = tuple[dict[str, np.ndarray], np.ndarray]  # the ONNX model's inputs, and the expected predictions


class Pipeline(nn.Module):
    """The exported computation: the input `transform`, the `task`, and the inverse scaling of regression outputs."""

    def __init__(self, transform: Transform, task: Task) -> None:
        super().__init__()
        self.transform = transform
        self.task = task

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return probabilities (batch, classes), or values in original units (batch, outputs[, quantiles])."""
        batch = self.transform(inputs)
        predicted = self.task.predict_step(batch, 0)
        if self.task.target_kind != "regression":
            return predicted
        if predicted.dim() == 3:
            return torch.stack([self.transform.unscale(values, batch) for values in predicted.unbind(2)], dim=2)
        return self.transform.unscale(predicted, batch)


class Exporter:
    """Writes a run's model as ONNX, and converts files into the ONNX model's input arrays.

    Args:
        run: A run directory or its model.ckpt.
        trust_code: Whether a checkpoint from another user or machine may import code outside seedbed.
    """

    def __init__(self, run: str | PathLike, trust_code: bool = False) -> None:
        path = Path(run) / files.MODEL if Path(run).is_dir() else Path(run)
        if not path.exists():
            raise UserError(f"{path} does not exist. Pass the directory of one run, not that of a sweep.")
        self.model = load_model(path, trust_code)
        task, self.data = self.model.components.module, self.model.components.data
        if not isinstance(task, Task):
            raise UserError(
                f"{type(task).__name__} is not a seedbed Task, so its inputs are unknown. "
                "In Python, use Lightning's seedbed.load(RUN).module.to_onnx(path, input_sample)."
            )
        self.transform = self.data.create_transform()
        require_exportable(self.data, task)
        self.checked_inputs: list[str] = []  # descriptions of the inputs on which `write` verified the file
        self.pipeline = Pipeline(self.transform, copy.deepcopy(task)).float().eval()

    def read_examples(self, source: InputSource, every_window: bool = False) -> tuple[Data, np.ndarray]:
        """Return a copy of the DataModule that has loaded `source`, and the indices of the examples to predict."""
        reader = InputReader(lambda data: data.load_unlabelled(resolve_source(source), every_window))
        return reader.read_examples(self.model)

    def inputs(self, source: InputSource, every_window: bool = False) -> dict[str, np.ndarray]:
        """Return the ONNX model's inputs for `source`, in the order of `predict(source, every_window)`."""
        return self.transform.get_export_inputs(*self.read_examples(source, every_window))

    def write(self, output_path: Path, check: InputSource | None = None) -> float:
        """Save the model to `output_path`, if onnxruntime agrees with `predict` on `check` and the default references.

        Returns the largest difference between the two, relative to the range of the predictions.
        """
        for package in ("onnx", "onnxscript"):
            import_extra(package, "onnx")
        onnxruntime = import_extra("onnxruntime", "onnx")
        require_replaceable(output_path)
        references = self.build_references(check)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.onnx")
            self.convert_to_onnx().save(path, external_data=False)
            if len(list(Path(directory).iterdir())) > 1:  # torch moves the weights to a second file
                raise UserError("The weights exceed the 1.5 GB that fit in one ONNX file. Use seedbed predict.")
            content = fill_checksum(path.read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        difference = require_agreement(lambda inputs: session.run(None, inputs)[0], references)
        try:
            with write_atomically(output_path) as temporary_path:
                temporary_path.write_bytes(content)
        except OSError as error:
            raise UserError(f"Cannot write --out {output_path} ({error.strerror}). Choose another path.") from error
        self.checked_inputs = list(references)
        return difference

    def build_references(self, check: InputSource | None = None) -> dict[str, Reference]:
        """Return the inputs on which to verify the export, with the output of `predict`, by description.

        The input is `check`, or else the training data if that can still be read. Arrays get a random input too.
        """
        references = {}
        if check is not None:
            references["seedbed predict on the --check input"] = self.build_reference(check)
        elif isinstance(self.data, Data) and self.data.path and not getattr(self.data, "backbone", None):
            # Skipped with a backbone, which would compute the features of every example.
            with suppress(UserError):
                path = Path(self.data.path).expanduser()
                references["seedbed predict on the training data"] = self.build_reference(path)
        inputs = self.transform.create_example_inputs(5)
        if self.data.kind == "arrays" and "x" in self.data.fitted:
            references["seedbed predict on a random input"] = self.build_array_reference(2 * inputs["x"].numpy() - 2)
        if not references:
            with torch.no_grad():
                expected = self.pipeline(inputs).numpy()
            references[NETWORK_ONLY_DESCRIPTION] = {name: values.numpy() for name, values in inputs.items()}, expected
        return references

    def build_reference(self, source: InputSource) -> Reference:
        """Return the ONNX model's inputs and the run's predictions for a sample of the examples in `source`."""
        data, examples = self.read_examples(source, every_window=True)
        examples = examples[:: 1 + len(examples) // MAX_CHECKED_EXAMPLES]
        return self.transform.get_export_inputs(data, examples), self.model.predict(data, examples).values

    def build_array_reference(self, scores: np.ndarray) -> Reference:
        """Return the reference for the arrays whose standardized values are `scores` (batch, *shape).

        Both sides get the same raw values, so this also detects an edit to the DataModule's own class.
        """
        mean, std = (values[:, None, None] if scores.ndim == 4 else values for values in self.data.fitted["x"])
        x = (mean + std * scores).astype(np.float32)
        with tempfile.TemporaryDirectory() as directory:
            np.savez(Path(directory, "x.npz"), x=x)
            return {"x": x}, self.model.predict(*self.read_examples(Path(directory, "x.npz"))).values

    def convert_to_onnx(self) -> Any:
        """Return the pipeline as a `torch.onnx.ONNXProgram` with a dynamic batch axis and metadata."""
        inputs = self.transform.create_example_inputs(3)
        shapes = {
            name: dict.fromkeys(self.transform.get_dynamic_axes(name), torch.export.Dim.DYNAMIC) for name in inputs
        }
        output = "predicted" if self.pipeline.task.target_kind == "regression" else "probabilities"
        for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
            logging.getLogger(name).setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                exported = torch.export.export(self.pipeline, (inputs,), dynamic_shapes=[shapes])
                program: Any = torch.onnx.export(
                    exported, input_names=list(inputs), output_names=[output], dynamo=True, verbose=False
                )
        except Exception as error:  # torch's exporters raise many exception types
            while error.__cause__ is not None and isinstance(error.__cause__, Exception):
                error = error.__cause__
            cause = str(error).strip().partition("\n")[0][:200]
            raise UserError(
                f"The model cannot be exported: {cause} Its forward must not branch on the values or the size of a "
                "batch: write x.shape[0] for len(x), and torch.where for an if."
            ) from error
        program.rename_axes({program.model.graph.inputs[0].shape[0].value: "batch"})
        for key, value in self.build_metadata().items():
            program.model.metadata_props[key] = json.dumps(value)
        program.model.metadata_props[CHECKSUM_KEY] = CHECKSUM_PLACEHOLDER
        return program

    def build_metadata(self) -> dict[str, Any]:
        """Return the file's metadata: input descriptions, class names, quantiles and the transform's lookup tables."""
        metadata: dict[str, Any] = {"inputs": self.transform.descriptions}
        if self.data.labels:
            metadata["classes"] = list(self.data.labels)
        if quantiles := getattr(self.pipeline.task, "quantiles", None):
            metadata["quantiles"] = list(quantiles)
        return metadata | self.transform.tables


def require_agreement(
    predict: Callable[[dict[str, np.ndarray]], np.ndarray], references: dict[str, Reference]
) -> float:
    """Return the largest relative difference of `predict` from `references`, or raise a UserError above TOLERANCE."""
    differences = []
    for description, (inputs, expected) in references.items():
        starts = range(0, len(expected), CHECK_BATCH_SIZE)
        actual = [
            predict({name: values[start : start + CHECK_BATCH_SIZE] for name, values in inputs.items()})
            for start in starts
        ]
        # The second term allows for float32 rounding if the predictions' range is small relative to their magnitude.
        scale = np.ptp(expected) + 0.01 * np.abs(expected).max() or 1.0
        differences.append(float(np.abs(np.concatenate(actual) - expected).max() / scale))
        if not differences[-1] < TOLERANCE:
            raise UserError(
                f"The ONNX model's predictions differ from the run's by {differences[-1]:.2%} of their range "
                f"({description}), so it was not saved. Move any step that you added to the data class or task into "
                "the model's forward, check that it draws no random numbers, or use seedbed predict."
            )
    return max(differences)
