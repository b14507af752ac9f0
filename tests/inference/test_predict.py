"""`seedbed predict` and `seedbed.load` on checkpoints, runs and sweeps."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_data
from synthetic_data import create_sales_table, write_timeseries

import seedbed as api
from seedbed.errors import UserError

STORED = Path(__file__).parents[1] / "stored" / "format-1"
CHECKPOINT, INPUT = STORED / "runs/timeseries-first/model.ckpt", STORED / "inputs/first.csv"
FORECAST = (
    "model=mlp data.future=[promo] data.past=[visits,sky] data.static=[region] data.horizon=3 data.seasons=[2,14]"
)


def read_table(path):
    return pd.read_csv(path, dtype={"example": str})


@pytest.mark.parametrize(
    "kind, extra, source",
    [
        ("timeseries", "model=gru data.scaling=series", "sales.csv"),
        ("run_to_failure", "model=tcn data.drift=5", "engines.csv"),
        ("text", "model=lstm", "reviews.csv"),
        ("text", "model=linear data.representation=bag data.ngrams=2 data.naive_bayes=true", "reviews.csv"),
        ("images", "model=cnn data.flip=true", "pictures"),
        ("arrays", "model=transformer", "arrays.npz"),
    ],
)
def test_checkpoint_alone_reproduces_the_stored_predictions(train, seedbed, tmp_path, kind, extra, source):
    run = train(f"{synthetic_data.DATA_WRITERS[kind](tmp_path)} {extra}")
    expected = read_table(run.directory / "predictions.csv")
    shutil.move(run.directory / "model.ckpt", "alone.ckpt")
    shutil.rmtree(run.directory)
    assert_checkpoint_predicts(seedbed, "alone.ckpt", source, expected)


def test_checkpoint_alone_reproduces_forecasts_with_covariates(seedbed, forecast_run):
    shutil.copy(forecast_run / "model.ckpt", "alone.ckpt")
    expected = read_table(forecast_run / "predictions.csv")
    assert_checkpoint_predicts(seedbed, "alone.ckpt", forecast_run.parent / "sales.csv", expected)


def assert_checkpoint_predicts(seedbed, checkpoint, source, expected):
    for name in ("first.csv", "second.csv"):
        assert seedbed("predict", checkpoint, source, "--every-window", "--out", name).status == 0
    assert Path("first.csv").read_bytes() == Path("second.csv").read_bytes()
    expected = expected.drop(columns="observed")
    id_columns = list(expected.columns[: expected.columns.get_loc("predicted")])
    pd.testing.assert_frame_equal(expected[id_columns].merge(read_table("first.csv")), expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def forecast_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast")
    overrides = f"{write_timeseries(directory)} {FORECAST} baselines=false trainer.max_epochs=2"
    with chdir(directory):
        api.train(*overrides.split(), "hydra.run.dir=run")
    return directory / "run"


def truncate_at(frame, last):
    """Return `frame` up to the date `last`, plus three days that have only the future covariates."""
    frame = frame[frame.date <= pd.Timestamp(last) + pd.Timedelta(days=3)].copy()
    frame.loc[frame.date > last, ["units", "visits", "sky"]] = np.nan
    return frame


def test_forecast_matches_the_stored_forecast_from_the_same_origin(forecast_run):
    forecast = api.load(forecast_run).predict(truncate_at(create_sales_table(), "2024-05-10"))
    assert list(forecast.columns) == ["store", "time", "step", "predicted", "lower", "upper"]
    assert forecast.time.tolist() == ["2024-05-11", "2024-05-12", "2024-05-13"] * 3
    expected = (
        forecast[["store", "time", "step"]].merge(read_table(forecast_run / "predictions.csv")).drop(columns="observed")
    )
    pd.testing.assert_frame_equal(forecast, expected, rtol=1e-5, check_dtype=False)
    widths = (forecast.upper - forecast.lower).groupby(forecast.store).mean()
    assert widths["C"] > widths["B"] > widths["A"]


def test_new_and_short_series_are_forecast_with_a_note(forecast_run):
    frame = truncate_at(create_sales_table(stores=["new", "A", "brief"]), "2024-05-10").query(
        "store != 'brief' or date > '2024-05-07'"
    )
    predictor = api.load(forecast_run)
    forecast = predictor.predict(frame).groupby("store").predicted.mean()
    assert (forecast / frame.groupby("store").units.mean()).between(0.6, 1.5).all() and len(forecast) == 3
    assert "2 series are new to the model (brief, new)" in predictor.notes and "(brief)" in predictor.notes[-1]


def test_discontinued_series_does_not_affect_other_forecasts(forecast_run):
    frame, predictor = truncate_at(create_sales_table(), "2024-05-10"), api.load(forecast_run)
    others = predictor.predict(frame).query("store != 'B'").reset_index(drop=True)
    pd.testing.assert_frame_equal(predictor.predict(frame.query("store != 'B' or date < '2024-03-01'")), others)
    assert "1 series end long before the others, and get no forecast without future covariates (B)" in predictor.notes


def test_missing_future_covariates_are_named_in_the_error(forecast_run):
    with pytest.raises(UserError, match="future covariate promo is missing for 2024-05-20 of A"):
        api.load(forecast_run).predict(create_sales_table())
    with pytest.raises(UserError, match="needs the future covariate promo"):
        api.load(forecast_run).predict(create_sales_table().drop(columns="promo"))


def test_remaining_life_per_unit(train, tmp_path):
    run = train(f"{synthetic_data.write_run_to_failure(tmp_path)} model=mlp trainer.max_epochs=15 data.batch_size=32")
    fleet = synthetic_data.create_engine_table(2, seed=5).query("unit == 1 or time <= 3")
    life = api.load(run.directory).predict(fleet).set_index("unit").predicted
    assert list(life.index) == ["1", "2"] and life["1"] < 5 and life["2"] > 20


def test_intervals_have_nominal_coverage(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(6000, 3))
    data = synthetic_data.write_arrays(tmp_path, x=x[:, :2], y=x.sum(1))
    run = train(f"{data} model=linear data.batch_size=256 optimizer.lr=0.1")
    assert run.result["intervals"] == {"level": 0.9, "coverage": pytest.approx(0.9, abs=0.03)}


def read_report(directory):
    return json.loads((Path(directory) / "report.json").read_text())


def compute_rmse(run, predicted):
    expected = read_table(run / "predictions.csv")
    merged = expected[list(expected.columns[: expected.columns.get_loc("predicted")])].merge(predicted)
    return np.sqrt(np.mean((merged.observed - merged.predicted) ** 2)), merged


def test_sweep_predicts_with_the_blend_that_its_report_shows(train, seedbed, tmp_path):
    noisy = create_sales_table().assign(
        units=lambda frame: frame.units * np.random.default_rng(0).normal(1, 0.2, len(frame))
    )
    sweep = train(f"-m {write_timeseries(tmp_path, noisy)} model=linear data.horizon=2 seed=1,2 baselines=true")
    report, run = read_report(sweep.directory), next(iter(sweep.runs.values()))
    blend = next(row for row in report["ensembles"] if row["name"] == "blend")
    outcome = seedbed("predict", sweep.directory, "sales.csv", "--every-window")
    assert len(blend["weights"]) > 1 and all(f"{w:.0%} {name}" in outcome.text for name, w in blend["weights"].items())
    score, merged = compute_rmse(run, read_table("predictions.csv"))
    assert score == pytest.approx(blend["test"], rel=0.01)  # Theta and ETS are refitted on the input
    assert merged.observed.between(merged.lower, merged.upper).mean() == pytest.approx(blend["coverage"], abs=0.03)

    rows = {name: api.load(sweep.directory, use=name).predict("sales.csv").predicted for name in blend["weights"]}
    weighted = sum(weight * rows[name] for name, weight in blend["weights"].items())
    np.testing.assert_allclose(api.load(sweep.directory).predict("sales.csv").predicted, weighted)

    scores = {row["name"]: row["mean"] for row in report["groups"]}
    for directory in (sweep.directory, run):
        ridge = api.load(directory, use="ridge").predict("sales.csv", every_window=True)
        assert compute_rmse(run, ridge)[0] == pytest.approx(scores["ridge"], rel=1e-5) and "upper" in ridge
    seeds = [api.load(directory).predict("sales.csv").predicted for directory in sweep.runs.values()]
    np.testing.assert_allclose(
        api.load(sweep.directory, use="linear").predict("sales.csv").predicted, np.mean(seeds, 0)
    )
    assert (
        "The entries are: 'blend', 'model=linear'"
        in seedbed("predict", sweep.directory, "sales.csv", "--use", "x").text
    )

    # With new rows appended, the weights are unchanged, and the training period is excluded.
    pd.concat([noisy, create_sales_table(170).query("date > '2024-05-19'")]).to_csv("later.csv", index=False)
    outcome = seedbed("evaluate", sweep.directory, "later.csv")
    assert "examples excluded" in outcome.text and "The blend's 90% prediction intervals cover" in outcome.text
    evaluation = read_report("evaluation")
    assert (
        evaluation["ensembles"][0]["weights"] == blend["weights"] and evaluation["ensembles"][0]["test"] < blend["test"]
    )
    assert len(evaluation["comparisons"]) == len(report["comparisons"]) > 0


def test_evaluating_on_the_training_file_scores_only_its_test_split(train, seedbed, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    run = train(
        f"{synthetic_data.write_arrays(tmp_path, x=x, y=(x.sum(1) > 0).astype(int))} model=linear baselines=true"
    )
    assert "170 of 200 examples excluded" in seedbed("evaluate", run.directory, "arrays.npz").text
    scores = {row["name"]: row["mean"] for row in read_report("evaluation")["groups"]}
    assert scores["model=linear"] == run.result["metrics"]["test"]["accuracy"]
    assert scores["logistic"] == run.result["baselines"]["logistic"]["test"]["accuracy"]
    trained = np.delete(x, read_table(run.directory / "predictions.csv").example.astype(int), axis=0)
    np.savez("trained.npz", x=trained, y=(trained.sum(1) > 0).astype(int))
    assert "trained or tuned on all of this input" in seedbed("evaluate", run.directory, "trained.npz").text
    assert "predicts classes" in seedbed("predict", run.directory, "arrays.npz", "--level", "0.8").text


def test_level_and_quantiles_options(forecast_run, seedbed):
    truncate_at(create_sales_table(), "2024-05-10").to_csv("now.csv", index=False)
    assert seedbed("predict", forecast_run, "now.csv", "--level", "0.8", "--quantiles", "0.9,0.1,0.5").status == 0
    narrow, default = read_table("predictions.csv"), api.load(forecast_run).predict("now.csv")
    assert list(narrow.columns[3:]) == ["predicted", "lower", "upper", "q0.1", "q0.5", "q0.9"]
    np.testing.assert_allclose(narrow[["lower", "upper"]], narrow[["q0.1", "q0.9"]])
    assert (np.diff([default.lower, narrow.lower, narrow["q0.5"], narrow.upper, default.upper], axis=0) > 0).all()
    assert "between 0 and 1" in seedbed("predict", forecast_run, "now.csv", "--level", "80").text
    assert "90% intervals only" in seedbed("predict", CHECKPOINT, INPUT, "--every-window", "--level", "0.8").text


def test_quantile_task_and_its_baselines_predict_their_quantiles(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    run = train(
        f"{synthetic_data.write_arrays(tmp_path, x=x[:, :2], y=x.sum(1))} model=linear task=quantile baselines=true"
    )
    ridge = api.load(run.directory, use="ridge")
    merged = compute_rmse(run.directory, ridge.predict("arrays.npz", level=0.8))[1]
    losses = [np.maximum(q * (e := merged.observed - merged[f"q{q}"]), (q - 1) * e) for q in (0.1, 0.5, 0.9)]
    assert np.mean(losses) == pytest.approx(run.result["baselines"]["ridge"]["test"]["pinball"], rel=1e-5)
    np.testing.assert_allclose(merged.lower, merged["q0.1"])
    with pytest.raises(UserError, match=r"quantiles 0.1 to 0.9, and not 0.99"):
        ridge.predict("arrays.npz", quantiles=[0.99])


def test_large_prediction_table_is_written_as_parquet(train, tmp_path, monkeypatch, forecast_run):
    overrides = f"{write_timeseries(tmp_path)} {FORECAST}"
    small = read_table(forecast_run / "predictions.csv")
    monkeypatch.setattr("seedbed.training.artifacts.prediction_tables.MAX_CSV_ROWS", 100)
    monkeypatch.setattr("seedbed.training.artifacts.prediction_tables.ROW_CHUNK_SIZE", 50)
    large = pd.read_parquet(train(overrides).directory / "predictions.parquet")
    pd.testing.assert_frame_equal(large, small, check_dtype=False)


@pytest.mark.parametrize("has_time_zone", [False, True])
def test_short_file_is_read_as_the_training_file_was(train, tmp_path, has_time_zone):
    hours = pd.date_range("2024-03-24", periods=160, freq="3h", tz="UTC").tz_convert("Europe/Berlin").astype(str)
    days = pd.date_range(end="2024-06-09", periods=160).strftime("%d/%m/%Y")
    frame = pd.DataFrame(
        {
            "date": hours if has_time_zone else days,
            "store": "A",
            "units": [f"{1_500_000 - 5001 * n:,}" for n in range(160)],
        }
    )
    predictor = api.load(train(f"{write_timeseries(tmp_path, frame)} model=linear data.scaling=window").directory)
    frame.tail(8).to_csv("recent.csv", index=False)
    recent, full = (predictor.predict(name).drop(columns=["lower", "upper"]) for name in ("recent.csv", "sales.csv"))
    pd.testing.assert_frame_equal(recent, full)


def test_names_that_look_like_formulas_are_escaped(train, tmp_path):
    run = train(f"{write_timeseries(tmp_path, create_sales_table(stores=['=1+1', '-5', '@a']))} model=linear")
    assert set(read_table(run.directory / "predictions.csv").store) == {"'=1+1", "-5", "'@a"}


def test_damaged_checkpoint_raises_an_error(seedbed):
    content = CHECKPOINT.read_bytes()
    for damaged in (content[: len(content) // 2], content[:500] + b"?!" + content[502:], b""):
        Path("model.ckpt").write_bytes(damaged)
        outcome = seedbed("predict", "model.ckpt", INPUT)
        assert outcome.status == 1 and "is damaged" in outcome.text


def test_predict_replaces_only_a_file_of_predictions(seedbed):
    shutil.copytree(CHECKPOINT.parent, "run")
    shutil.copy(INPUT, "user.csv")
    Path("picture.png").write_bytes(b"\x89PNG\r\n")
    Path("annotated.csv").write_text("time,predicted,comment\n1,2,too low\n")
    for name in ("user.csv", "picture.png", "annotated.csv", "run", *map(str, Path("run").iterdir())):
        assert "would overwrite" in seedbed("predict", CHECKPOINT, INPUT, "--out", name).text
    for _ in range(2):
        assert seedbed("predict", CHECKPOINT, INPUT, "--every-window", "--out", "next.csv").status == 0
    assert "would overwrite an input" in seedbed("predict", CHECKPOINT, "next.csv", "--out", "next.csv").text
