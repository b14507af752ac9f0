"""An export equals `predict`, or is an error, wherever a step of prediction was changed."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from seedbed.data.arrays import Arrays
from seedbed.data.timeseries import TimeSeries
from seedbed.errors import UserError
from seedbed.export import Exporter, exporter, overrides
from seedbed.training.artifacts.checkpoint import load_model

RUN = Path(__file__).parents[1] / "stored/format-1/runs/arrays-outputs"
GATHER = Arrays.gather


def gather_doubled(self, examples):
    batch = GATHER(self, examples)
    return batch | {"x": 2 * batch["x"]}


@pytest.mark.parametrize(
    ("component", "method"), [("data", "gather"), ("data", "clip_predictions"), ("module", "to_original_units")]
)
@pytest.mark.parametrize("is_mixin", [False, True])
def test_override_inside_the_package_raises_an_error(monkeypatch, component, method, is_mixin):
    model = load_model(RUN / "model.ckpt")
    instance = getattr(model.components, component)
    namespace = {method: lambda *arguments: None, "__module__": "seedbed.data.custom"}
    subclass = type("Custom", () if is_mixin else (type(instance),), namespace)
    instance.__class__ = type("Combined", (subclass, type(instance)), {}) if is_mixin else subclass
    monkeypatch.setattr(exporter, "load_model", lambda *arguments: replace(model))
    with pytest.raises(UserError, match=f"Custom.{method} may change predictions"):
        Exporter(RUN)


def test_edit_to_the_built_in_class_is_found_by_comparison_with_predict(monkeypatch):
    arrays_exporter = Exporter(RUN)

    def run_pipeline(inputs):
        return (
            arrays_exporter.pipeline({name: torch.from_numpy(values) for name, values in inputs.items()})
            .detach()
            .numpy()
        )

    assert exporter.require_agreement(run_pipeline, arrays_exporter.build_references()) < 1e-5
    monkeypatch.setattr(Arrays, "gather", gather_doubled)
    with pytest.raises(UserError, match="differ from the run's"):
        exporter.require_agreement(run_pipeline, arrays_exporter.build_references())


def test_data_class_must_declare_is_exportable(monkeypatch):
    monkeypatch.delattr(Arrays, "is_exportable")
    with pytest.raises(UserError, match="Arrays does not declare is_exportable"):
        Exporter(RUN)


def test_listed_method_names_exist():
    assert {*dir(Arrays), *dir(TimeSeries)} >= overrides.OVERRIDABLE_DATA_METHODS
    assert set(dir(overrides.Task)) >= overrides.UNTRACED_TASK_METHODS
