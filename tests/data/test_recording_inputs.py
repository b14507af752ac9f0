"""Clocks and subject columns in recordings, and the layouts with one recording per row."""

import numpy as np
import pandas as pd
import pytest
import torch

from seedbed.data.recordings import Recordings
from seedbed.errors import UserError

INDEX, STEP = np.arange(60).repeat(12), np.tile(np.arange(12), 60)
NOISE = np.random.default_rng(0).normal(size=(3, 720)).round(4)
IRREGULAR_STEPS = np.abs(NOISE[2]).reshape(60, 12).cumsum(1).ravel()
VALUES, CLASSES = NOISE[:2].reshape(2, 60, 12), np.arange(60) % 12


def load_recordings(path, **keys):
    data = Recordings(path=str(path), **keys)
    data.load()
    return data


def load_long_table(tmp_path, columns, **keys):
    frame = pd.DataFrame({"recording": INDEX, "step": STEP, "x1": NOISE[0], "x2": NOISE[1], "label": INDEX // 30})
    frame.assign(**columns).to_csv(tmp_path / "long.csv", index=False)
    return load_recordings(tmp_path / "long.csv", time="step", **keys)


def write_ts(path, header, rows):
    path.write_text("\n".join(["# comment", "@problemName waves", header, "@data", *rows]) + "\n")
    return path


def join_values(values):
    return ",".join(map(str, values))


def test_clocks_are_not_channels(tmp_path):
    start = np.random.default_rng(1).permutation(60)[INDEX]
    clocks = {
        "epoch": 1_700_000_000 + 60 * INDEX + STEP / 10,
        "row": np.arange(720),
        "overlapping": INDEX + STEP,
        "countdown": -100 * start - STEP,
        "irregular": 100 * start + IRREGULAR_STEPS,
        "coarse": (17 * start + STEP) // 20,
        "wrapping": (INDEX + STEP) % 30,
        "hour": np.arange(720) // 250,
        "with_gaps": np.where(STEP == 3, np.nan, 60 * start + STEP),
    }
    signals = {"distance": IRREGULAR_STEPS, "valve": (start % 10 < STEP) * 1, "offset": 100 * start + NOISE[2]}
    data = load_long_table(tmp_path, clocks | signals)
    assert data.fitted["channels"] == ["x1", "x2", *signals]
    assert str(list(clocks)) in data.recorded_messages[0]


@pytest.mark.parametrize("ramp", [STEP * (1 + INDEX // 30), 60 * INDEX + STEP + 3 * NOISE[2]], ids=["rates", "jitter"])
def test_ambiguous_monotonic_column_needs_explicit_channels(tmp_path, ramp):
    columns = {"ramp": ramp}
    with pytest.raises(UserError, match=r"'ramp' is monotonic.*data.channels=\[x1,x2,ramp\]"):
        load_long_table(tmp_path, columns)
    assert load_long_table(tmp_path, columns, channels=["x1", "ramp"]).fitted["channels"] == ["x1", "ramp"]


@pytest.mark.parametrize("column", ["patient_id", "source"])
def test_repeated_subject_column_groups_the_split(tmp_path, column):
    subjects = np.random.default_rng(2).permutation(20)
    columns = {column: np.char.add("s", (INDEX % 20).astype(str)), "label": subjects[INDEX % 20] % 2}
    data = load_long_table(tmp_path, columns)
    assert sum(len(set(examples % 20)) for examples in data.splits.values()) == 20
    assert f"split by subject: '{column}'" in data.recorded_messages[0]
    assert len(set(load_long_table(tmp_path, columns, subject=False).groups)) == 60


def test_label_alias_and_category_do_not_group_the_split(tmp_path):
    columns = {"label": np.char.add("c", (INDEX % 12).astype(str)), "class_id": INDEX % 12, "shop": INDEX // 5}
    data = load_long_table(tmp_path, columns)
    assert (len(set(data.groups)), data.recorded_messages) == (60, [])


def test_subjects_group_validation_when_the_test_file_lacks_them(tmp_path):
    frame = pd.DataFrame({"recording": INDEX, "x": NOISE[0], "label": INDEX % 2, "person": INDEX // 5})
    frame[INDEX < 50].to_csv(tmp_path / "train.csv", index=False)
    frame[INDEX >= 50].drop(columns="person").to_csv(tmp_path / "test.csv", index=False)
    splits = load_recordings(tmp_path, subject="person", val_size=0.3).splits
    assert not set(splits["train"] // 5) & set(splits["val"] // 5)


def test_all_layouts_give_the_same_examples(tmp_path):
    expected = load_long_table(tmp_path, {"label": CLASSES[INDEX]}, task="classification")
    rows = [
        f"{join_values(first)}:{join_values(second)}:{label}"
        for first, second, label in zip(*VALUES, CLASSES, strict=True)
    ]
    write_ts(tmp_path / "waves.ts", f"@classLabel true {' '.join(map(str, range(12)))}", rows)
    wide = pd.concat([pd.DataFrame(VALUES[0]).add_prefix("a_"), pd.DataFrame(VALUES[1]).add_prefix("b_")], axis=1)
    wide[sorted(wide)].assign(label=CLASSES).to_csv(tmp_path / "wide.csv", index=False)
    for actual in (
        load_recordings(tmp_path / "waves.ts"),
        load_recordings(tmp_path / "wide.csv", task="classification"),
    ):
        torch.testing.assert_close(actual.x, expected.x)
        assert (actual.labels, actual.targets.tolist()) == (expected.labels, expected.targets.tolist())
    wide[:3].to_csv(tmp_path / "new.csv", index=False)
    assert len(actual.load_unlabelled([tmp_path / "new.csv"], False)) == 3
    torch.testing.assert_close(actual.x, expected.x[:3])


def test_ucr_pair_keeps_its_split_and_drops_padding(tmp_path):
    frame = pd.DataFrame(np.column_stack([np.arange(60) % 2, VALUES[0]]))
    frame.iloc[0, 9:] = np.nan
    frame[:40].to_csv(tmp_path / "Waves_TRAIN.tsv", sep="\t", header=False, index=False, na_rep="NaN")
    frame[40:].to_csv(tmp_path / "Waves_TEST.tsv", sep="\t", header=False, index=False)
    data = load_recordings(tmp_path)
    assert (data.labels, data.splits["test"].tolist()) == (["0", "1"], list(range(40, 60)))
    assert data.lengths[:2].tolist() == [8, 12]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("@timeStamps false", "1,?,5,2"),
        ("@timeStamps true", "(2020-01-01 00:00,1),(2020-01-01 01:00,?),(2020-01-01 02:00,5),(2020-01-01 03:00,2)"),
    ],
)
def test_ts_pair_with_regression_targets_gaps_and_unequal_lengths(tmp_path, header, row):
    def format_row(values):
        return (
            join_values(f"({step},{value})" for step, value in enumerate(values))
            if "true" in header
            else join_values(values)
        )

    rows = [f"{row}:1", *(f"{format_row(values)}:{index % 2}" for index, values in enumerate(VALUES[0]))]
    write_ts(tmp_path / "a_TRAIN.ts", f"{header}\n@targetLabel true", rows[:41])
    write_ts(tmp_path / "a_TEST.ts", f"{header}\n@targetLabel true", rows[41:])
    data = load_recordings(tmp_path)
    mean, sd = data.fitted["x"]
    assert (data.default_task, len(data.splits["test"]), data.lengths[0]) == ("regression", 20, 4)
    np.testing.assert_allclose(data.x[0, -4:, 0].numpy() * sd + mean, [1, 3, 5, 2], atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,2,3", "line 6 ends in '1,2,3'"), ("1,x,3:a", "line 6.*'x'"), ("1,2:3,4:b", "line 6 has 2 dimensions")],
)
def test_malformed_ts_line_is_named(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        load_recordings(write_ts(tmp_path / "a.ts", "@classLabel true a b", ["1,2,3:a", row]))


def test_long_table_with_numbered_channels_is_not_read_as_wide(tmp_path):
    frame = pd.DataFrame(np.tile(NOISE, (2, 1)).T).add_prefix("x").assign(take=INDEX, label=INDEX % 2)
    frame.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(UserError, match="ambiguous.*such as 'take'.*data.recording=null"):
        load_recordings(tmp_path / "long.csv")
    assert load_recordings(tmp_path / "long.csv", recording="take").spec.shape == (12, 6)
