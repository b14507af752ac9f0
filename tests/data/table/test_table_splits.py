"""The split of a table follows the dependence between its rows, and is random for independent rows."""

import numpy as np
import pandas as pd
import pytest
from table_fixtures import count_shared_labels, create_noise, load_table

from seedbed.data.arrays import Arrays
from seedbed.data.table import Tabular
from seedbed.errors import UserError

ENTITY = np.tile(np.arange(50), 6)
DATES = pd.date_range("2020-01-01", periods=300)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def create_entities(generator, constant_target=True):
    """Return six rows for each of ENTITY, with a random class, or else a random offset, for each entity."""
    classes, offsets = generator.choice(["yes", "no"], 50), 5 * generator.normal(size=50)
    y = classes[ENTITY] if constant_target else offsets[ENTITY] + generator.normal(size=300)
    return create_noise(generator, 300).assign(y=y)


def create_panel(generator, name, common_scale, series_scale):
    """Return 10 series of 30 dates, with a random walk for all series and one for each, at the given scales."""
    series, step = np.repeat(np.arange(10), 30), np.tile(np.arange(30), 10)
    common, individual = (
        generator.normal(size=30).cumsum()[step],
        generator.normal(size=(10, 30)).cumsum(axis=1).ravel(),
    )
    y = 3 * series + common_scale * common + series_scale * individual + generator.normal(size=300)
    return create_noise(generator, 300, 2).assign(**{name: series.astype(str)}, date=DATES[step], y=y)


def is_in_time_order(data, times):
    ranges = [np.asarray(times)[rows] for rows in data.splits.values()]
    return all(earlier.max() < later.min() for earlier, later in zip(ranges, ranges[1:], strict=False))


@pytest.mark.parametrize(
    "name, is_text, constant_target, config",
    [
        ("patient_id", False, True, {}),
        ("Subject No", True, False, {}),
        ("sensorId", False, False, {}),
        ("who", True, True, {}),
        ("who", False, True, {}),
        ("patient", False, True, {"ignore": ["patient"]}),
    ],
)
def test_entity_column_groups_the_split(tmp_path, generator, name, is_text, constant_target, config):
    labels = np.char.add("E", ENTITY.astype(str)) if is_text else ENTITY
    data = load_table(tmp_path, create_entities(generator, constant_target).assign(**{name: labels}), **config)
    assert count_shared_labels(data, ENTITY) == 0
    assert data.fitted["group_columns"] == [name] and f"split by group: '{name}'" in data.recorded_messages[0]


def test_ambiguous_column_raises_an_error_with_both_remedies(tmp_path, generator):
    frame = create_entities(generator).assign(code=np.char.add("E", ENTITY.astype(str)))
    frame.loc[:24, "y"] = generator.choice(["yes", "no"], 25)
    with pytest.raises(UserError, match=r"data.group=code.*data.keep=\[code\]"):
        load_table(tmp_path, frame)
    assert count_shared_labels(load_table(tmp_path, frame, group="code"), ENTITY) == 0
    for config in ({"keep": ["code"]}, {"independent": True}):
        data = load_table(tmp_path, frame, **config)
        assert "code" in data.fitted["kinds"] and count_shared_labels(data, ENTITY) > 0


@pytest.mark.parametrize("name", ["shop", "store_id", "variety"])
def test_ordinary_category_stays_a_feature(tmp_path, generator, name):
    data = load_table(
        tmp_path, create_entities(generator, False).assign(**{name: np.char.add("E", ENTITY.astype(str))})
    )
    assert data.fitted["kinds"][name] == "category" and len(set(data.groups)) == 300


COPY_CHANGES = {
    "timestamp": lambda frame, generator: frame.assign(exported=DATES),
    "numbers": lambda frame, generator: frame.assign(
        epoch=generator.random(300), batch=generator.choice(["a", "b"], 300)
    ),
    "rounding": lambda frame, generator: pd.concat([frame[:100], frame[100:200].round(2), frame[200:].round(1)]),
    "measurements": lambda frame, generator: frame.assign(
        **frame.filter(like="x") + 0.2 * create_noise(generator, 300, 8)
    ),
}


@pytest.mark.parametrize("change", COPY_CHANGES)
def test_near_duplicates_stay_in_one_split(tmp_path, generator, change):
    originals = create_noise(generator, 50, 8).assign(y=generator.choice(["yes", "no"], 50))
    data = load_table(tmp_path, COPY_CHANGES[change](originals.iloc[ENTITY].reset_index(drop=True), generator))
    assert count_shared_labels(data, ENTITY) == 0 and len(set(data.groups)) >= 45
    assert "near-duplicates" in data.recorded_messages[0]


def test_copies_stay_together_under_a_time_split(tmp_path, generator):
    original = np.r_[np.arange(280), np.arange(20)]
    frame = create_noise(generator, 280, 6).rename(columns={"x5": "y"}).iloc[original].assign(date=DATES)
    assert count_shared_labels(load_table(tmp_path, frame, time="date"), original) == 0


def test_ten_copies_of_an_array_are_not_discrete_features(tmp_path, generator):
    original = np.tile(np.arange(30), 10)
    np.savez(
        tmp_path / "copies.npz", x=generator.normal(size=(30, 4))[original], y=generator.integers(0, 2, 30)[original]
    )
    data = Arrays(path=str(tmp_path / "copies.npz"))
    data.load()
    assert count_shared_labels(data, original) == 0


def test_equal_rows_of_discrete_features_are_not_copies(tmp_path, generator):
    frame = pd.DataFrame(generator.integers(0, 4, (300, 3))).add_prefix("x")
    assert len(set(load_table(tmp_path, frame.assign(y=frame.sum(axis=1) > 4)).groups)) == 300


def test_classes_that_form_clusters_are_not_entities(tmp_path, generator):
    classes = np.arange(300) % 15
    frame = 0.1 * create_noise(generator, 300) + generator.normal(size=(15, 5))[classes]
    assert len(set(load_table(tmp_path, frame.assign(y=np.char.add("c", classes.astype(str)))).groups)) == 300


def test_group_column_applies_although_the_test_file_lacks_it(tmp_path, generator):
    frame = create_entities(generator).assign(ward=ENTITY)
    frame.to_csv(tmp_path / "train.csv", index=False)
    pd.concat([create_entities(generator)[:30], frame[:3]]).drop(columns="ward").to_csv(
        tmp_path / "test.csv", index=False
    )
    data = Tabular(path=str(tmp_path), target="y", group="ward")
    data.load()
    assert not set(ENTITY[data.splits["train"]]) & set(ENTITY[data.splits["val"]])
    shared_count = np.isin(np.arange(3), data.splits["train"]).sum()
    assert shared_count and f"{shared_count} of the 33 examples in the given test split" in " ".join(
        data.recorded_messages
    )


@pytest.mark.parametrize("name, times", [("when", DATES), ("timestamp", 1.7e9 + 3600 * np.arange(300))])
def test_serial_dependence_splits_by_time(tmp_path, generator, name, times):
    frame = create_noise(generator, 300, 2).assign(**{name: times}, y=generator.normal(size=300).cumsum())
    frame = frame.sample(frac=1, random_state=0)
    data = load_table(tmp_path, frame)
    assert is_in_time_order(data, frame[name]) and "split by time" in " ".join(data.recorded_messages)
    np.testing.assert_array_equal(np.argsort(data.times), np.argsort(frame[name]))
    test = data.splits["test"][np.argsort(data.times[data.splits["test"]])]
    assert np.count_nonzero(np.diff(data.groups[test])) == 5  # 45 rows in six blocks

    data.load_labelled(frame.head(40))
    np.testing.assert_array_equal(np.argsort(data.times), np.argsort(frame[name].head(40)))


@pytest.mark.parametrize("name, trend", [("date", 0), ("birth_date", 5)])
def test_date_without_autocorrelation_keeps_the_random_split(tmp_path, generator, name, trend):
    frame = create_noise(generator, 300, 2).assign(**{name: DATES})
    y = frame.x0 + 5 * (DATES.day_of_week > 4) + trend * np.linspace(0, 1, 300) + generator.normal(size=300)
    data = load_table(tmp_path, frame.assign(y=y))
    assert data.fitted["kinds"][name] == "date" and not is_in_time_order(data, DATES)


def test_panel_is_split_by_the_dependence_of_its_residuals(tmp_path, generator):
    shops = create_panel(generator, "shop", common_scale=0, series_scale=1)
    assert is_in_time_order(load_table(tmp_path, shops), shops.date)
    patients = create_panel(generator, "patient", common_scale=0, series_scale=1)
    assert count_shared_labels(load_table(tmp_path, patients), patients.patient) == 0
    with pytest.raises(UserError, match="data.group=patient.*data.time=date"):
        load_table(tmp_path, create_panel(generator, "patient", common_scale=2, series_scale=0))


def test_time_split_that_leaks_an_entity_raises_an_error(tmp_path, generator):
    with pytest.raises(UserError, match="data.group=patient"):
        load_table(tmp_path, create_entities(generator).assign(patient=ENTITY, date=DATES), time="date")


def test_classes_in_time_order_raise_an_error(tmp_path, generator):
    frame = create_noise(generator, 300, 2).assign(saved=DATES, y=np.arange(300) < 150)
    with pytest.raises(UserError, match=r"data.ignore=\[saved\]"):
        load_table(tmp_path, frame)
    assert load_table(tmp_path, frame, ignore=["saved"]).times is None


def test_folds_of_a_time_split_roll_forward(tmp_path, generator):
    frame = create_noise(generator, 300, 2).assign(date=DATES, y=generator.normal(size=300))
    first, second = (load_table(tmp_path, frame, time="date", fold=fold, folds=2) for fold in (0, 1))
    assert is_in_time_order(first, DATES) and is_in_time_order(second, DATES)
    assert first.splits["heldout"][-1] + 1 == second.splits["heldout"][0]
    assert second.splits["heldout"][-1] + 1 == second.splits["test"][0] == first.splits["test"][0]
