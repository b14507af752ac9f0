"""Loading, training and prediction with data=table, and the table model TabM."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from seedbed.baselines.cached import fit_baselines
from seedbed.data.table import Tabular
from seedbed.errors import UserError
from seedbed.models.spec import Spec
from seedbed.models.tabm import TabM


def create_customers(row_count=240, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": generator.permutation(row_count) + 1000 * (seed + 1),
            "age": np.where(generator.random(row_count) < 0.1, np.nan, generator.integers(18, 80, row_count)),
            "spend": generator.lognormal(3, 1, row_count).round(2),
            "plan": generator.choice(["basic", "plus", "pro", ""], row_count),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 900, row_count), "D"),
        }
    )
    return frame.assign(left=np.where((frame.plan == "basic") ^ (frame.spend > 20), "yes", "no"))


def load_customers(tmp_path, frame, **config):
    frame.to_csv(tmp_path / "customers.csv", index=False)
    data = Tabular(path=str(tmp_path / "customers.csv"), **{"target": "left"} | config)
    data.load()
    return data


def gather_inputs(data, examples):
    return data.gather(torch.as_tensor(examples))["x"].numpy()


@pytest.fixture(scope="module")
def customer_data(tmp_path_factory):
    return load_customers(tmp_path_factory.mktemp("customers"), create_customers())


def test_columns_are_encoded_as_scores_flags_and_one_hot_categories(customer_data):
    frame, data = create_customers(), customer_data
    assert data.fitted["kinds"] == {"age": "number", "spend": "number", "plan": "category", "joined": "date"}
    assert (data.labels, data.spec.shape, data.spec.continuous) == (["no", "yes"], (8,), 3)
    x = gather_inputs(data, np.arange(len(frame)))
    np.testing.assert_array_equal(x[:, 3], frame.age.isna())
    np.testing.assert_array_equal(
        np.array(data.fitted["columns"]["plan"]["categories"])[x[:, 4:].argmax(1)], frame.plan
    )
    assert (np.diff(x[frame.spend.argsort(), 1]) >= 0).all() and abs(x[:, 1].std() - 1) < 0.1
    assert list(data.get_row_identifiers(np.arange(3))["example"]) == list(frame.id[:3].astype(str))


def test_spelling_and_date_format_do_not_change_the_encoding(tmp_path, customer_data):
    frame, clean = create_customers(), customer_data
    frame.loc[:9, "plan"], frame.loc[:9, "left"] = frame.plan[:10].str.upper(), frame.left[:10].str.title() + "."
    respelled = load_customers(tmp_path, frame.assign(joined=frame.joined.dt.strftime("%d %b %Y")))
    np.testing.assert_array_equal(gather_inputs(respelled, np.arange(240)), gather_inputs(clean, np.arange(240)))
    np.testing.assert_array_equal(respelled.targets, clean.targets)


def test_encoders_are_independent_of_the_test_rows(tmp_path, customer_data):
    frame, data = create_customers(), customer_data
    frame.loc[data.splits["test"], ["spend", "plan"]] = [1e9, "gold"]
    np.testing.assert_equal(load_customers(tmp_path, frame).fitted["columns"], data.fitted["columns"])


@pytest.mark.parametrize(
    "column, expected",
    [
        (lambda frame: "C-" + frame.id.astype(str), "'extra', which looks like an ID"),
        (lambda frame: np.arange(len(frame)), "'extra', which looks like an ID"),
        (lambda frame: frame.left.map({"yes": "gone", "no": "active"}), "'extra' alone determines the target"),
        (lambda frame: frame.spend.where(frame.left == "yes"), "'extra' alone determines the target"),
    ],
)
def test_ids_and_target_leaks_are_reported(tmp_path, column, expected):
    messages = load_customers(tmp_path, create_customers().assign(extra=column), ignore=["id"]).messages
    (warning,) = [line for line in messages if "like an ID" in line or "determines the target" in line]
    assert expected in warning


def test_rescaled_target_is_reported_as_a_leak(tmp_path):
    messages = load_customers(
        tmp_path, create_customers().assign(cents=lambda frame: 100.5 * frame.spend), target="spend"
    ).messages
    assert [line.split()[0] for line in messages if "determines the target" in line] == ["'cents'"]


def test_directory_defines_the_test_split(tmp_path):
    create_customers().to_csv(tmp_path / "train.csv", index=False)
    create_customers(50, seed=1).iloc[:, ::-1].to_csv(tmp_path / "test.csv.gz", index=False)
    data = Tabular(path=str(tmp_path), target="left")
    data.load()
    assert list(data.splits["test"]) == list(range(240, 290)) and len(data.splits["val"]) == 36


def test_groups_and_times_do_not_span_splits(tmp_path):
    frame = create_customers().assign(family=np.arange(240) // 6)
    data = load_customers(tmp_path, frame, group="family")
    assert sum(frame.family[rows].nunique() for rows in data.splits.values()) == 40
    assert "family" not in data.fitted["kinds"]
    train, val, test = (frame.joined[rows] for rows in load_customers(tmp_path, frame, time="joined").splits.values())
    assert train.max() < val.min() <= val.max() < test.min()


def test_task_is_inferred_from_the_targets(tmp_path):
    frame = create_customers().assign(old=lambda frame: frame.age > 50, visits=np.arange(240) % 20)
    targets = ["left", "spend", "visits", ["left", "old"], ["age", "spend"]]
    datamodules = [load_customers(tmp_path, frame, target=target, independent=True) for target in targets]
    expected = ["classification", "regression", "regression", "multilabel", "regression"]
    assert [data.default_task for data in datamodules] == expected
    assert list(datamodules[3].get_row_identifiers(np.arange(1))["output"]) == ["left", "old"]
    assert len(datamodules[4].targets) == frame.age.notna().sum() and "no target" in " ".join(datamodules[4].messages)


def test_new_rows_use_the_training_encoders_and_unseen_categories_are_reported(customer_data):
    frame, data = create_customers(), copy.copy(customer_data)
    expected, observed = gather_inputs(data, np.arange(5)), data.get_targets(np.arange(5))
    np.testing.assert_array_equal(
        gather_inputs(data, data.load_unlabelled(frame.head().drop(columns="left"), False)), expected
    )
    assert data.messages == []
    np.testing.assert_array_equal(data.get_targets(data.load_labelled(frame.head())), observed)
    assert not gather_inputs(data, data.load_unlabelled(frame.head().assign(plan="gold"), False))[:, 4:].any()
    assert "'plan'" in data.messages[0] and "'gold'" in data.messages[0]
    with pytest.raises(UserError, match="class 'maybe'"):
        data.load_labelled(frame.head().assign(left="maybe"))


@pytest.mark.parametrize(
    "config, message",
    [
        ({"target": "gone"}, "no column 'gone'"),
        ({"ignore": ["agee"]}, "no column 'agee'"),
        ({"group": "plan", "time": "joined"}, "Set only one"),
        ({"target": "spend", "task": "multilabel"}, "0 or 1"),
        ({"ignore": ["age", "spend", "plan", "joined"]}, "no input column left"),
    ],
)
def test_invalid_config_raises_an_error(tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        load_customers(tmp_path, create_customers(), **config)


def test_boosting_fits_an_interaction_that_logistic_regression_cannot(tmp_path, customer_data, monkeypatch):
    monkeypatch.setattr("seedbed.data.table.baselines.MAX_ROUNDS", 40)
    data = customer_data
    predictions = fit_baselines(data, None, False, str(tmp_path), threads=1).predictions
    accuracy = {
        name: np.mean(predictions[name]["test"].argmax(1) == data.get_targets(data.splits["test"]))
        for name in predictions
    }
    assert accuracy["boosting"] > 0.94 > 0.85 > accuracy["logistic"]


def test_tabm_has_distinct_members_and_a_nonlinear_embedding():
    torch.manual_seed(0)
    model = TabM(Spec((3,), 1, continuous=1), members=4, depth=1, width=8, dropout=0, bins=16, embedding=4)
    x = torch.randn(200, 3)
    y, optimizer = (4 * x[:, :1, None]).sin(), torch.optim.Adam(model.parameters(), 0.02)
    assert model(x).shape == (200, 4, 1) and model(x).std(dim=1).min() > 0
    for _ in range(100):
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        optimizer.step()
    assert (model(x) - y).square().mean() < 0.1 * y.var()


def test_run_trains_and_predicts_new_rows(tmp_path, train, seedbed):
    create_customers().to_csv(tmp_path / "customers.csv", index=False)
    new = create_customers(40, seed=1)
    new.drop(columns="left").to_csv(tmp_path / "new.csv", index=False)
    overrides = "model=tabm model.members=2 model.width=32 model.bins=8 optimizer.lr=0.01 trainer.max_epochs=5"
    run = train(f"data=table data.path=customers.csv data.target=left data.ignore=[id] {overrides}")
    assert seedbed("predict", run.directory, "new.csv", "--out", "next.csv").status == 0
    predicted = pd.read_csv(tmp_path / "next.csv")
    assert list(predicted.example) == list(new.id) and (predicted.predicted == new.left).mean() > 0.85
