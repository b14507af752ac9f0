"""An exported model takes original units and predicts as the run does.

The pipeline is always checked, and the ONNX file too if the onnx extra is installed.
"""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch

import seedbed as api
from seedbed.export import Exporter

CONF = Path(__file__).parents[2] / "conf" / "model"
SHIPPED_MODELS = sorted({path.stem for path in CONF.glob("*.yaml")} - {"pretrained"})
needs_onnx = pytest.mark.skipif(
    not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))), reason="needs the onnx extra"
)


def write_table(directory):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": generator.normal(40, 9, 90), "town": generator.choice(["a", "b", "c"], 90), "same": 3.0}
    )
    frame["price"] = 1000 + 5 * frame.age + generator.normal(0, 20, 90)
    frame.loc[::7, "age"] = np.nan
    frame.to_csv(directory / "table.csv", index=False)
    return f"data=table data.path={directory / 'table.csv'} data.target=price"


def write_recordings(directory):
    frame = synthetic_data.create_engine_table(count=30).rename(columns={"unit": "recording"})
    frame.assign(label=np.where(frame.recording % 2, "odd", "even")).to_csv(directory / "recordings.csv", index=False)
    return f"data=recordings data.path={directory / 'recordings.csv'} data.time=time"


def write_engines_with_two_regimes(directory):
    frame = synthetic_data.create_engine_table()
    frame["load"] = np.random.default_rng(0).choice([20.0, 80.0], len(frame))
    return (
        synthetic_data.write_run_to_failure(directory, frame.assign(heat=frame.heat + frame.load))
        + " data.conditions=[load]"
    )


COVARIATES = "data.past=[visits,sky] data.future=[promo] data.static=[area,region] data.horizon=3"
CASES = {
    "arrays": (synthetic_data.write_arrays, "model=mlp"),
    "images": (synthetic_data.write_images, "model=cnn data.flip=true"),
    "tokens": (synthetic_data.write_text, "model=gru"),
    "bag": (synthetic_data.write_text, "model=linear data.representation=bag data.ngrams=2 data.naive_bayes=true"),
    "bag without embedding": (synthetic_data.write_text, "model=linear data.representation=bag data.embedding=null"),
    "table": (write_table, "model=mlp"),
    "recordings": (write_recordings, "model=linear"),
    "sensors": (write_engines_with_two_regimes, "model=linear data.drift=5 data.cap=20"),
    "seasonal": (synthetic_data.write_timeseries, f"model=mlp {COVARIATES} data.scaling=seasonal"),
    "window": (
        synthetic_data.write_timeseries,
        f"model=mlp {COVARIATES} data.scaling=window data.level_window=3 task=quantile",
    ),
    "series": (synthetic_data.write_timeseries, "model=linear data.scaling=series"),
    "global": (synthetic_data.write_timeseries, "model=linear data.scaling=global"),
}


def train_briefly(train, directory, write_data, overrides):
    data = write_data(directory)
    run = train(f"{data} {overrides} trainer.max_epochs=1 trainer.limit_train_batches=3 logger=none")
    assert run.status == 0, run.text
    return run.directory, data.split()[1].removeprefix("data.path=")


def get_predicted_values(table):
    """Return the values in the `table` from `predict`, in the order of the ONNX model's output."""
    columns = table.filter(regex=r"^(probability_|q0\.)")
    return (table[["predicted"]] if columns.empty else columns).to_numpy(float).ravel()


@pytest.mark.parametrize("case", CASES)
def test_pipeline_matches_predict(train, tmp_path, case):
    run, source = train_briefly(train, tmp_path, *CASES[case])
    exporter = Exporter(run)
    inputs = {name: torch.from_numpy(values) for name, values in exporter.inputs(source, every_window=True).items()}
    expected = get_predicted_values(api.load(run).predict(source, every_window=True))
    np.testing.assert_allclose(exporter.pipeline(inputs).detach().numpy().ravel(), expected, rtol=1e-3, atol=1e-4)


def test_overridden_gather_raises_an_error(train, seedbed, tmp_path):
    (tmp_path / "doubling.py").write_text(
        "from seedbed.data.arrays import Arrays\n"
        "class Doubled(Arrays):\n"
        "    def gather(self, examples):\n"
        "        batch = super().gather(examples)\n"
        "        return batch | {'x': 2 * batch['x']}\n"
    )
    run, _ = train_briefly(train, tmp_path, synthetic_data.write_arrays, "model=linear data._target_=doubling.Doubled")
    rejected = seedbed("export", run)
    assert rejected.status == 1 and "Doubled.gather may change predictions" in rejected.text


@needs_onnx
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_data_in_onnxruntime(train, seedbed, tmp_path, case):
    run, source = train_briefly(train, tmp_path, *CASES[case])
    exported = seedbed("export", run, "--check", source)
    assert exported.status == 0 and "agrees with seedbed predict" in exported.text, exported.text


@needs_onnx
@pytest.mark.parametrize("model", SHIPPED_MODELS)
def test_every_shipped_model_in_onnxruntime(train, seedbed, tmp_path, model):
    import onnxruntime

    x = np.random.default_rng(0).normal(500, 30, (60, 1, 8, 8) if model == "resnet" else (60, 9, 2))
    np.savez(tmp_path / "inputs.npz", x=x, y=x.reshape(60, -1).mean(1))
    run, source = train_briefly(
        train, tmp_path, lambda directory: f"data=arrays data.path={directory / 'inputs.npz'}", f"model={model}"
    )
    exported = seedbed("export", run, "--out", "model.onnx")
    assert exported.status == 0, exported.text
    session = onnxruntime.InferenceSession("model.onnx")
    expected = api.load(run).predict(source).predicted
    for batch_size in (1, 60):
        (actual,) = session.run(None, {"x": x[:batch_size].astype(np.float32)})
        np.testing.assert_allclose(actual[:, 0], expected[:batch_size], atol=1e-3 * expected.std() + 1e-3)


@needs_onnx
def test_export_names_the_classes_and_replaces_only_its_own_files(train, seedbed, tmp_path):
    import onnx

    run, _ = train_briefly(train, tmp_path, synthetic_data.write_images, "model=linear")
    Path("notes.onnx").write_text("my notes")
    assert [seedbed("export", run).status for _ in range(2)] == [0, 0]
    model = onnx.load("model.onnx")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    model.doc_string = "edited"
    onnx.save(model, "edited.onnx")
    onnx.helper.set_model_props(model, {key: value for key, value in metadata.items() if key != "seedbed_checksum"})
    onnx.save(model, "earlier_release.onnx")
    onnx.helper.set_model_props(model, {})
    onnx.save(model, "external.onnx")
    for path in (Path("notes.onnx"), Path("edited.onnx"), Path("external.onnx"), run / "model.ckpt"):
        before = path.read_bytes()
        assert "so it is not overwritten" in seedbed("export", run, "--out", path).text
        assert path.read_bytes() == before
    assert seedbed("export", run, "--out", "earlier_release.onnx").status == 0
    assert json.loads(metadata["classes"]) == ["dark", "grey", "light"]
