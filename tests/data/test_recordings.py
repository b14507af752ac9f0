"""data=recordings and model=inception."""

import numpy as np
import pandas as pd
import pytest
import torch

from seedbed.baselines.cached import fit_baselines
from seedbed.data.recordings import Recordings
from seedbed.errors import UserError


def create_gestures(count=48):
    """Slow and fast waves of 15 to 30 steps. Each of the 8 people has the trials 0 to 5."""
    generator, frames = np.random.default_rng(0), []
    for index in range(count):
        step = np.arange(generator.integers(15, 31))
        wave = np.sin(step * (0.4, 1.3)[index % 2] + generator.uniform(0, 6))
        columns = {
            "person": index // 6,
            "trial": index % 6,
            "seconds": step / 50,
            "label": ("slow", "fast")[index % 2],
        }
        frames.append(
            pd.DataFrame(columns | {"x": wave, "y": generator.normal(size=len(step)), "height": 150 + index // 6})
        )
    return pd.concat(frames, ignore_index=True)


def load_gestures(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "gestures.csv", index=False)
    keys = {"recording": "trial", "subject": "person", "time": "seconds"} | options
    data = Recordings(path=str(tmp_path / "gestures.csv"), **keys)
    data.load()
    return data


def test_recordings_are_sorted_by_time_and_left_padded(tmp_path):
    frame = create_gestures()
    data = load_gestures(tmp_path, frame.sample(frac=1, random_state=0))
    assert data.fitted["channels"] == ["x", "y"] and data.spec.shape == (30, 3)
    expected = frame.query("person == 2 and trial == 3")[["x", "y"]].to_numpy()
    x, (mean, sd) = data.x[list(data.names).index("2/3")].numpy(), data.fitted["x"]
    np.testing.assert_allclose(x[-len(expected) :, :2] * sd + mean, expected, atol=1e-5)
    assert x[:, 2].sum() == len(expected) < 30 and not x[: -len(expected)].any()


def test_stretching_keeps_both_ends_and_interpolates_empty_cells(tmp_path):
    frame = create_gestures().assign(x=lambda frame: frame.seconds)
    steps = len(frame.query("person == 0 and trial == 0"))
    frame.loc[3:5, "x"] = np.nan
    data = load_gestures(tmp_path, frame, align="stretch", channels=["x", "y"])
    mean, sd = data.fitted["x"]
    np.testing.assert_allclose(
        data.x[0, :, 0].numpy() * sd[0] + mean[0], np.linspace(0, (steps - 1) / 50, 30), atol=1e-5
    )


def test_unconfigured_time_column_is_not_a_channel(tmp_path):
    assert load_gestures(tmp_path, create_gestures(), time=None).fitted["channels"] == ["x", "y"]


def test_no_subject_is_in_two_splits(tmp_path):
    data = load_gestures(tmp_path, create_gestures(), val_size=0.2)
    assert len(data.splits) == 3
    assert sum(len({name.split("/")[0] for name in data.names[rows]}) for rows in data.splits.values()) == 8


def test_small_recording_set_has_no_val_split(tmp_path):
    assert ["val" in load_gestures(tmp_path, create_gestures(count)).splits for count in (48, 138)] == [False, True]


def test_small_set_is_repeated_within_an_epoch(tmp_path):
    data = load_gestures(tmp_path, create_gestures())
    examples, counts = np.unique(data.get_epoch_order(1, 0), return_counts=True)
    assert list(examples) == list(data.splits["train"]) and counts.min() == counts.max() > 1
    assert counts.sum() == data.get_epoch_size() and not torch.equal(
        data.get_epoch_order(1, 0), data.get_epoch_order(1, 1)
    )


@pytest.mark.parametrize(
    "modify, options, message",
    [
        (lambda frame: frame, {"subject": None}, "same time in recording"),
        (lambda frame: frame.assign(label=frame.label.mask(frame.index == 4, "other")), {}, "line 2 and line 6"),
        (lambda frame: frame.assign(trial=frame.trial.mask(frame.index == 4)), {}, "line 6: 'trial' is empty"),
        (lambda frame: frame.drop(columns=["x", "y"]), {}, "no column of numbers"),
        (lambda frame: frame, {"channels": ["x", "label"]}, "leaks the target"),
    ],
)
def test_invalid_table_raises_with_the_cause(tmp_path, modify, options, message):
    with pytest.raises(UserError, match=message):
        load_gestures(tmp_path, modify(create_gestures()), **options)


def test_minirocket_classifies_the_waves(tmp_path):
    data = load_gestures(tmp_path, create_gestures(), test_size=0.4)
    predictions = fit_baselines(data, None, False, str(tmp_path), threads=1).predictions
    np.testing.assert_array_equal(predictions["minirocket"]["test"].argmax(1), data.get_targets(data.splits["test"]))


def test_run_learns_and_predicts_new_recordings(tmp_path, train, seedbed):
    create_gestures().to_csv(tmp_path / "gestures.csv", index=False)
    create_gestures(60).query("person >= 8").drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    keys = "data.recording=trial data.subject=person data.time=seconds"
    small = "model=inception model.blocks=1 model.filters=4 model.kernels=[3,9] optimizer.lr=0.01"
    run = train(f"data=recordings data.path=gestures.csv {keys} {small}")
    assert seedbed("predict", run.directory, "new.csv", "--out", "next.csv").status == 0
    predicted = pd.read_csv(tmp_path / "next.csv")
    assert list(predicted.predicted) == ["slow", "fast"] * 6 and predicted.example[0] == "8/0"
