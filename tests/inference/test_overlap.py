"""Training data is recognised in a new input from the stored signatures alone."""

import copy
import dataclasses
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import synthetic_data
from PIL import Image

from seedbed.data.arrays import Arrays
from seedbed.data.images import Images
from seedbed.data.run_to_failure import RunToFailure
from seedbed.data.table import Tabular
from seedbed.data.text import Text
from seedbed.data.timeseries import TimeSeries
from seedbed.inference.overlap import find_overlap
from seedbed.results.runs import Run
from seedbed.training.artifacts.signatures import SIGNATURES, write_signatures


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_signatures(data, refit=False):
    """Load `data`, and return a function that gives the overlap of an input, and the data that has read it."""
    data.load()
    write_signatures(data, SimpleNamespace(run_directory=Path("run"), config={"refit": refit}))

    def find_excluded(source):
        new = dataclasses.replace(data)  # as from model.ckpt: the settings and the fitted state, without the rows
        new.load_state_dict(data.state_dict())
        examples = new.load_labelled(source if isinstance(source, pd.DataFrame) else [Path(source)])
        overlap = find_overlap(Run(Path("run"), "finished", {"refit": refit}), None, new, examples)
        return overlap, new.get_row_identifiers(examples[~overlap.excluded])

    return find_excluded


def store_table(frame, refit=False, **options):
    frame.to_csv("train.csv", index=False)
    data = Tabular(path="train.csv", target="y", **options)
    return data, store_signatures(data, refit)


def get_trained_mask(data, row_count):
    return np.isin(np.arange(row_count), np.r_[data.splits["train"], data.splits["val"]])


def draw_customers(row_count, seed):
    generator = np.random.default_rng(seed)
    columns = {"income": generator.lognormal(8, 1, row_count), "town": generator.choice(["a", "b"], row_count)}
    return (
        pd.DataFrame(generator.normal(size=(row_count, 4)))
        .add_prefix("x")
        .assign(**columns, y=generator.random(row_count))
    )


def draw_discrete_rows(row_count, seed):
    return pd.DataFrame(np.random.default_rng(seed).choice(list("abc"), (row_count, 4)), columns=[*"uvw", "y"])


def test_edited_training_rows_are_excluded_and_new_rows_kept():
    old, new = draw_customers(200, 0), draw_customers(50, 1)
    data, find_excluded = store_table(old)
    grown, expected = pd.concat([old, new], ignore_index=True), get_trained_mask(data, 250)
    edits = {
        "rounded": grown.round(1),
        "old rows rounded": pd.concat([old.round(1), new]),
        "three digits": grown.map(lambda value: float(f"{value:.3g}") if isinstance(value, float) else value),
        "other unit": grown.assign(income=grown.income / 1000),
        "corrected targets": grown.assign(y=1 - grown.y),
    }
    for name, frame in edits.items():
        overlap, _ = find_excluded(frame[::-1])
        assert (overlap.excluded[::-1] == expected).all() and not overlap.no_verdict_reasons, name


def test_refit_on_all_excludes_the_test_split_too():
    old = draw_customers(100, 0)
    _, find_excluded = store_table(old, refit="all")
    assert find_excluded(pd.concat([old, draw_customers(20, 1)]))[0].excluded.tolist() == [True] * 100 + [False] * 20


def test_discrete_rows_are_excluded_only_where_chance_does_not_explain_them():
    old, new = draw_discrete_rows(300, 0), draw_discrete_rows(100, 1)
    data, find_excluded = store_table(old)
    grown, expected = pd.concat([old, new]), get_trained_mask(data, 400)
    fresh, appended, shuffled = (
        find_excluded(frame)[0] for frame in (new, grown, grown.sample(frac=1, random_state=0))
    )
    assert not fresh.excluded.any() and (appended.excluded == expected).all()
    assert shuffled.excluded.sum() == expected.sum()
    assert not (fresh.no_verdict_reasons or appended.no_verdict_reasons or shuffled.no_verdict_reasons)
    assert "than chance explains" in find_excluded(old.sample(frac=0.7, random_state=0))[0].no_verdict_reasons[0]


def test_new_rows_of_training_groups_are_excluded():
    patients = np.arange(120) // 3
    data, find_excluded = store_table(draw_customers(120, 0).assign(patient=patients), group="patient")
    later = draw_customers(60, 1).assign(patient=[f"{patient:03}" for patient in range(60)])
    overlap, _ = find_excluded(later)
    assert set(np.flatnonzero(overlap.excluded)) == set(patients[get_trained_mask(data, 120)])
    assert not overlap.no_verdict_reasons
    assert "split by 'patient'" in find_excluded(later.drop(columns="patient"))[0].no_verdict_reasons[0]


def test_new_rows_of_the_training_period_are_excluded():
    _, find_excluded = store_table(
        draw_customers(100, 0).assign(day=pd.date_range("2024-01-01", periods=100)), time="day"
    )
    overlap, _ = find_excluded(draw_customers(120, 1).assign(day=pd.date_range("2024-01-01", periods=120)))
    assert overlap.excluded.tolist() == [True] * 85 + [False] * 35


@pytest.mark.parametrize("shape", [(5,), (20, 3)])
def test_rounded_arrays_are_excluded(shape):
    x = np.random.default_rng(0).normal(50, 10, (130, *shape))
    np.savez("train.npz", x=x[:100], y=np.arange(100) % 2)
    np.savez("new.npz", x=x.round().astype(np.float32), y=np.arange(130) % 2)
    data = Arrays(path="train.npz")
    assert (store_signatures(data)("new.npz")[0].excluded == get_trained_mask(data, 130)).all()


def test_re_encoded_images_are_excluded():
    generator = np.random.default_rng(0)
    for index in range(50):
        image = Image.fromarray(generator.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((16, 16))
        for directory, suffix in [("new", "jpg"), ("train", "png")][: 1 + (index < 40)]:
            Path(directory, str(index % 2)).mkdir(parents=True, exist_ok=True)
            image.save(f"{directory}/{index % 2}/{index}.{suffix}")
    data = Images(path="train")
    _, scored = store_signatures(data)("new")
    expected = {*range(40, 50), *(int(Path(name).stem) for name in data.names[data.splits["test"]])}
    assert {int(Path(name).stem) for name in scored.example} == expected


def test_reformatted_texts_are_excluded():
    reviews = synthetic_data.create_review_table(130)
    reviews[:100].to_csv("train.csv", index=False)
    data = Text(path="train.csv")
    overlap, _ = store_signatures(data)(reviews.assign(text=reviews.text.str.upper() + "."))
    assert (overlap.excluded == get_trained_mask(data, 130)).all()


def test_machines_are_recognised_by_readings_and_not_by_number():
    fleet = synthetic_data.create_engine_table()
    fleet.to_csv("train.csv", index=False)
    data = RunToFailure(path="train.csv", window=8)
    find_excluded = store_signatures(data)
    test_units = set(data.get_row_identifiers(data.splits["test"]).unit.astype(int))
    renamed = fleet.assign(unit=fleet.unit + 100).query("time > 10").round(2)
    assert set(find_excluded(renamed)[1].unit.astype(int) - 100) == test_units
    other_fleet = synthetic_data.create_engine_table(seed=1)
    assert not find_excluded(other_fleet)[0].excluded.any()
    assert set(find_excluded(other_fleet.assign(time=other_fleet.time + 50))[1].unit.astype(int)) == test_units


def test_renamed_series_keeps_its_training_period_and_a_new_series_has_none():
    sales = synthetic_data.create_sales_table()
    sales.to_csv("train.csv", index=False)
    data = TimeSeries(path="train.csv", time="date", target="units", series="store", window=7)
    new = pd.concat(
        [
            sales.replace({"store": {"B": "renamed"}}).round({"units": 1}),
            synthetic_data.create_sales_table(stores=["D"], seed=1),
        ]
    )
    first_dates = store_signatures(data)(new)[1].groupby("store", observed=True).time.min()
    first_test_date = data.get_row_identifiers(data.splits["test"]).time.astype(str).min()
    assert first_dates["renamed"] == first_dates["A"] == first_test_date > first_dates["D"]


def test_signatures_are_computed_once_for_all_seeds(monkeypatch):
    data, _ = store_table(draw_customers(50, 0))
    monkeypatch.delattr("seedbed.training.artifacts.signatures.compute_training_signatures")
    write_signatures(copy.copy(data), SimpleNamespace(run_directory=Path("seed2"), config={"refit": False}))
    assert Path("seed2", SIGNATURES).read_bytes() == Path("run", SIGNATURES).read_bytes()
