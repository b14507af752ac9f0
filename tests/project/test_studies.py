"""The published studies: exact counts and figures, and settings that stay as they are."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic_data import compute_baseline_scores, gather_batch, load_data_for

from seedbed.metrics import by_name
from seedbed.sweep.compose import compose_sweep
from seedbed.training.builders import build_components

PINNED = Path(__file__).parents[1] / "studies.json"
EXPERIMENTS = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/experiment").glob("[!_]*.yaml"))
PUBLISHED = json.loads(PINNED.read_text())
NEEDED = {"table_best": ["data.path=a", "data.target=b"], "recordings_best": ["data.path=a"]}
SHIPPED = ("fashion", "nyse", "sequence")


def condensed(jobs):
    """The settings that all of a study's jobs share, and what differs between them."""
    settings = [
        {key: value for key, value in job.settings.items() if key not in ("data.path", "data.fold")} for job in jobs
    ]
    shared = {key: value for key, value in settings[0].items() if all(s.get(key, ...) == value for s in settings)}
    varied = {" ".join(f"{key}={value}" for key, value in own.items() if key not in shared) for own in settings}
    return {
        "runs": len(jobs),
        "shared": " ".join(f"{key}={value}" for key, value in shared.items()),
        "varied": sorted(varied),
    }


@pytest.mark.parametrize("name", PUBLISHED)
def test_resolved_config_is_held_still(name):
    """After adding a config key on purpose: PIN_STUDIES=1 pytest tests/test_studies.py, and read the diff."""
    found = condensed(compose_sweep([f"experiment={name}"]))
    if os.environ.get("PIN_STUDIES"):
        PUBLISHED[name] = found
        PINNED.write_text(json.dumps(PUBLISHED, indent=1) + "\n")
        pytest.skip("pinned anew")
    assert found == PUBLISHED[name]


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in PUBLISHED])
def test_other_experiments_compose(name):
    table = ["data.path=sales.csv", "data.time=date", "data.target=units"] if name.startswith("forecast") else []
    table = NEEDED.get(name, table)
    assert {job.choices["experiment"] for job in compose_sweep([f"experiment={name}", *table])} == {name}


@pytest.mark.parametrize(
    "name, parameters, sizes",
    [
        ("fashion_mlp_vs_cnn", {"mlp": 50_890, "cnn": 15_770}, [8000, 1000, 1000]),
        ("demand_mlp_vs_rnn", {"mlp": 961, "rnn": 321}, [1250, 274, 274]),
        ("m5_weight_decay", {"mlp": 21_761}, [5940, 1590]),
        ("cmapss_cnn_vs_boosting", {"cnn": 8993}, None),
        ("cmapss_architectures", {"gru": 15_425, "mlp": 31_169, "transformer": 18_561, "cnn": 13_665}, None),
        ("imdb_bow_vs_lstm", {"mlp": 160_353, "lstm": 328_577}, [23_000, 2000, 25_000]),
        ("nyse_rnn", {"rnn": 217}, [4276, 1770]),
        ("sequence_sum", {"lstm": 4513}, [512, 256]),
    ],
)
def test_counts(name, parameters, sizes, request):
    if not name.startswith(SHIPPED):
        request.getfixturevalue("real_data")
    for model, count in parameters.items():
        job = compose_sweep([f"experiment={name}", f"model={model}", "seed=1", *([] if sizes else ["data.fold=0"])])[0]
        setup = build_components(job)
        assert sum(weights.numel() for weights in setup.module.parameters()) == count
    found = [len(examples) for examples in setup.data.splits.values()]
    assert found == sizes if sizes else (sum(found[:-1]), found[-1]) == (17_731, 100)


def score(name, data, examples, predicted):
    return by_name(name).compute_score(data.get_ground_truth(examples), data.flatten_to_rows(examples, predicted))


def test_m5_baselines(real_data):
    scores, data = compute_baseline_scores("data=m5"), load_data_for("data=m5")
    assert (round(scores["seasonal_naive"], 3), round(scores["last_value"], 2)) == (2152.118, 1340.04)
    assert round(data.get_targets(data.splits["test"]).mean(), 3) == 9301.125
    assert min(scores.values()) <= 700


def test_demand_baselines(real_data):
    from seedbed.data.timeseries.baselines.methods import forecast_seasonal_naive

    scores, data = compute_baseline_scores("data=demand"), load_data_for("data=demand_all")
    assert (round(scores["last_value"], 3), round(scores["seasonal_naive"], 3)) == (7.838, 6.847)
    test = data.splits["test"]
    assert (len(test), round(score("rmse", data, test, forecast_seasonal_naive(data.dataset, test)), 3)) == (
        500 * 274,
        12.058,
    )


def test_imdb_baselines(real_data):
    scores = compute_baseline_scores("data=imdb")
    assert scores["majority"] == 0.5 and min(scores["tfidf_logistic"], scores["nbsvm"]) >= 0.90


@pytest.mark.parametrize("weekday, expected", [(False, 0.4129), (True, 0.4596)])
def test_least_squares_on_the_nyse_windows(weekday, expected):
    data = load_data_for("experiment=nyse_rnn data.future=[day_of_week]")

    def design(examples):
        found = gather_batch(data, examples)
        return np.c_[found["x"].flatten(1), np.eye(6)[found["codes"][:, 0]] if weekday else np.ones(len(examples))]

    train, test = data.splits["train"], data.splits["test"]
    slopes = np.linalg.lstsq(design(train), data.get_targets(train))[0]
    assert round(score("r2", data, test, design(test) @ slopes), 4) == expected


def test_m5_from_the_raw_files(real_data):
    raw, panel = load_data_for(f"data=m5 data.path={real_data}/m5/raw-subset"), load_data_for("data=m5")
    pd.testing.assert_frame_equal(
        raw.get_row_identifiers(raw.splits["test"]), panel.get_row_identifiers(panel.splits["test"])
    )


def test_sequence_sum_is_learnt(train):
    result = train("experiment=sequence_sum hydra.mode=RUN seed=1 trainer.max_epochs=300").result
    losses = result["history"]["train/loss"]
    assert losses[0] > 5 and losses[-1] < 0.5 and result["metrics"]["test"]["rmse"] ** 2 < 24
