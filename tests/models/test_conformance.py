"""Checks every model config and every data preset. A new YAML file in conf/ is discovered automatically.

A model must run on each input kind that `SUPPORTED_INPUTS` lists for it, or on at least one if it is not listed.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synthetic_data
import torch
import yaml

from seedbed.sweep.compose import compose_sweep
from seedbed.training.artifacts.checkpoint import load_model, save_model
from seedbed.training.builders import IncompatibleModelError, build_components
from seedbed.training.checks.preflight import check_forward_pass
from seedbed.training.datamodules import is_lightning_model
from seedbed.training.evaluator import Evaluator
from seedbed.utils.process import prepare_process

CONF = Path(__file__).parents[2] / "conf"
MODELS = {path.stem: yaml.safe_load(path.read_text()) for path in sorted(CONF.glob("model/[!_]*.yaml"))}
MODELS.pop("pretrained", None)  # it downloads its weights; see test_pretrained.py
PRESETS = sorted(
    path.stem for path in CONF.glob("data/[!_]*.yaml") if "???" not in path.read_text() and path.stem != "none"
)
INPUTS = {
    "vectors": lambda directory: synthetic_data.write_arrays(directory, shape=(6,)),
    "sequences": synthetic_data.write_arrays,
    "fields": lambda directory: synthetic_data.write_arrays(directory, shape=(2, 8, 8)),
    "images": synthetic_data.write_images,
    "tokens": synthetic_data.write_text,
    "forecasts": lambda directory: f"{synthetic_data.write_timeseries(directory)} data.horizon=3 data.future=[promo]",
    "rul": synthetic_data.write_run_to_failure,
}
SEQUENCES = {"sequences", "tokens", "forecasts", "rul"}
SUPPORTED_INPUTS = {
    "linear": set(INPUTS),
    "mlp": set(INPUTS),
    "cnn": set(INPUTS) - {"vectors"},
    "resnet": {"fields", "images"},
    "tabm": {"vectors"},
    **dict.fromkeys(["rnn", "lstm", "gru", "tcn", "transformer", "inception"], SEQUENCES),
    **dict.fromkeys(["nhits", "patchtst"], {"forecasts"}),
}


def check_conformance(job):
    """Return False if the model of `job` rejects its data. Any other defect fails an assertion."""
    try:
        components = build_components(job)
    except IncompatibleModelError:
        return False
    check_forward_pass(components)  # a model that accepts a spec must also run on it
    task, data = components.module, components.data
    batch = synthetic_data.gather_batch(data, data.splits["train"][:8])
    task.training_step(batch, 0)["loss"].backward()
    gradients = [parameter.grad for parameter in task.parameters() if parameter.requires_grad]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients), "a gradient is missing"

    optimizer, losses = torch.optim.SGD(task.parameters(), 1e-3), []
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(task.eval().training_step(batch, 0)["loss"])
        losses[-1].backward()
        optimizer.step()
    assert losses[1] < losses[0], "a small step does not lower the loss"

    examples, evaluator = data.splits["test"][:5], Evaluator(components)
    batched = evaluator.predict(examples).values
    assert batched.shape == (5, len(data.labels) if data.labels else data.spec.outputs)
    single = evaluator.predict(examples[2:3]).values
    assert np.allclose(single, batched[2:3], rtol=1e-4, atol=1e-4), "a prediction depends on the rest of its batch"
    save_model(components, task.state_dict(), None)
    loaded = load_model(job.run_directory / "model.ckpt").predict(data, examples).values
    assert np.array_equal(loaded, batched), "the checkpoint predicts differently"
    return True


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    prepare_process()
    directories = {kind: tmp_path_factory.mktemp("data") for kind in INPUTS}
    return {
        kind: compose_sweep(INPUTS[kind](directory).split(), directory)[0] for kind, directory in directories.items()
    }


def check_model(node, jobs, expected_inputs=frozenset()):
    actual_inputs = {
        kind for kind, job in jobs.items() if check_conformance(replace(job, config=job.config | {"model": node}))
    }
    assert actual_inputs and actual_inputs >= expected_inputs, f"the model runs only on {actual_inputs or 'nothing'}"


@pytest.mark.parametrize("name", MODELS)
def test_model_conforms(name, jobs):
    if is_lightning_model({"model": MODELS[name]}):
        pytest.skip("the model contract does not apply to a LightningModule")
    check_model(MODELS[name], jobs, SUPPORTED_INPUTS.get(name, set()))


@pytest.mark.parametrize(
    "class_name, message",
    [
        ("RefusesEverything", "the model runs only on nothing"),
        ("Crashes", "it fails on train examples"),
        ("ReturnsAPair", "must return one tensor"),
        ("WrongShape", "must return shape"),
        ("UnusedLayer", "a gradient is missing"),
        ("MixesExamples", "depends on the rest of its batch"),
        ("ForgetsABuffer", "the checkpoint predicts differently"),
    ],
)
def test_conformance_check_detects_broken_model(class_name, message, jobs):
    with pytest.raises((AssertionError, IncompatibleModelError), match=message):
        check_model({"_target_": f"external_code.{class_name}"}, jobs)


@pytest.mark.parametrize("name", PRESETS)
def test_data_preset_conforms(name, request, tmp_path):
    model = "gru" if name == "sequence_sum" else "mlp"  # its test sequences are longer
    node = compose_sweep([f"data={name}"])[0].config["data"]
    if not node["_target_"].startswith("seedbed."):
        pytest.skip("the Data contract does not apply to an external DataModule")
    if node.get("download"):
        request.getfixturevalue("real_data")
    job = compose_sweep([f"data={name}", f"model={model}"], tmp_path)[0]
    if (path := job.config["data"].get("path")) and not list(Path(path).parent.glob(f"{Path(path).name}*")):
        pytest.skip(f"{path} does not exist")
    splits = build_components(job).data.splits.values()
    assert len(np.unique(np.concatenate(list(splits)))) == sum(map(len, splits))
    assert check_conformance(job)
