"""Prediction files that could invert a verdict give the correct verdict or an error."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from synthetic_runs import get_groups, get_verdicts, run_report

from seedbed.errors import UserError

ROW_COUNT = 200
LABELS = np.random.default_rng(0).integers(2, size=ROW_COUNT)
AMOUNTS = np.r_[np.random.default_rng(1).uniform(10, 100, ROW_COUNT - 1), 500_000]
EXPECTED_VERDICTS = {("proposed", "control"): "better"}


def write_configuration(directory, observed, predict, **columns):
    directory.mkdir(parents=True)
    for seed in range(3):
        noise = np.random.default_rng([seed, len(directory.name)]).normal(size=len(observed))
        frame = pd.DataFrame({"observed": observed, "predicted": predict(noise), **columns})
        frame.to_csv(directory / f"{seed}.csv", index=False)
    return directory


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (1, 2)])
def test_logits_need_a_metric_and_are_then_classified(tmp_path, classes):
    observed, sign = np.array(classes)[LABELS], 2 * LABELS - 1
    proposed = write_configuration(tmp_path / "proposed", observed, lambda noise: 40 * sign + 15 * noise)
    control = write_configuration(tmp_path / "control", observed, lambda noise: 0.1 * sign + 0.5 * noise)
    with pytest.raises(UserError, match="not probabilities. Add --metric auroc"):
        run_report(proposed, control)
    for metric in ("auroc", "accuracy"):
        assert get_verdicts(run_report(proposed, control, metric=metric)) == EXPECTED_VERDICTS


@pytest.mark.parametrize("transform", [lambda p: (100 * p).round(), np.log, lambda p: 1.2 * p - 0.1])
def test_scores_that_are_not_logits_support_auroc_only(tmp_path, transform):
    proposed = write_configuration(
        tmp_path / "proposed", LABELS, lambda noise: transform(expit(4 * LABELS - 2 + noise))
    )
    control = write_configuration(tmp_path / "control", LABELS, lambda noise: expit(LABELS - 0.5 + noise))
    for metric in (None, "accuracy"):
        with pytest.raises(UserError, match="--metric auroc"):
            run_report(proposed, control, metric=metric)
    assert get_verdicts(run_report(proposed, control, metric="auroc")) == EXPECTED_VERDICTS


def test_reordered_rows_with_an_outlier_need_an_id_column(tmp_path):
    order = np.r_[np.random.default_rng(2).permutation(ROW_COUNT - 1), ROW_COUNT - 1]

    def write_configurations(directory, get_columns):
        rows = np.arange(ROW_COUNT)
        proposed = write_configuration(
            directory / "proposed", AMOUNTS[order], lambda e: AMOUNTS[order] + e, **get_columns(order)
        )
        return proposed, write_configuration(
            directory / "control", AMOUNTS, lambda e: AMOUNTS + 10 * e, **get_columns(rows)
        )

    with pytest.raises(UserError, match="does not have the test rows"):
        run_report(*write_configurations(tmp_path / "without", lambda rows: {}))
    assert (
        get_verdicts(run_report(*write_configurations(tmp_path / "with", lambda rows: {"id": rows})))
        == EXPECTED_VERDICTS
    )


@pytest.mark.parametrize("save", [np.round, np.float32, np.vectorize(lambda value: float(f"{value:.3g}"))])
def test_a_rounded_copy_of_the_truth_is_replaced_by_the_precise_one(tmp_path, save):
    proposed = write_configuration(tmp_path / "proposed", save(AMOUNTS), lambda noise: AMOUNTS + 0.01 * noise)
    control = write_configuration(tmp_path / "control", AMOUNTS, lambda noise: AMOUNTS + 0.1 * noise)
    assert get_groups(run_report(proposed, control))["proposed"]["mean"] == pytest.approx(0.01, rel=0.15)


DIGITS = np.random.default_rng(3).integers(10, size=ROW_COUNT)
COUNTS = np.where(LABELS, np.random.default_rng(4).integers(1, 15, ROW_COUNT), 0)


@pytest.mark.parametrize(
    ("observed", "predict", "message"),
    [
        (LABELS, lambda noise: expit(2 - 4 * LABELS + noise), "seems to encode the classes differently"),
        (DIGITS, lambda noise: DIGITS + 1, "seems to encode the classes differently|may be classes or numeric targets"),
        (AMOUNTS[:-1], lambda noise: np.log(AMOUNTS[:-1]), "seems to predict on another scale"),
        (COUNTS, lambda noise: COUNTS + np.sign(noise) * (np.abs(noise) > 0.2), "may be classes or numeric targets"),
    ],
    ids=["probability_of_class_0", "classes_from_1", "logarithms", "counts"],
)
def test_predictions_in_another_encoding_raise_an_error(tmp_path, observed, predict, message):
    proposed = write_configuration(tmp_path / "proposed", observed, predict)
    control = write_configuration(tmp_path / "control", observed, lambda noise: np.full(len(observed), observed.min()))
    with pytest.raises(UserError, match=message):
        run_report(proposed, control)


def test_many_classes_with_low_accuracy_are_not_scored_by_rmse(tmp_path):
    generator = np.random.default_rng(5)
    observed, guesses = generator.integers(100, size=(2, 600))
    proposed = write_configuration(
        tmp_path / "proposed", observed, lambda noise: np.where(noise > 1.1, observed, guesses)
    )
    control = write_configuration(tmp_path / "control", observed, lambda noise: np.full(600, 50))
    assert run_report(proposed, control)["boards"][0]["metric"] == "accuracy"
