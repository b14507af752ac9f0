"""The DataModules for images, texts and arrays."""

import shutil

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from synthetic_data import create_review_table, gather_batch, load_data_for, write_arrays, write_images, write_text

from seedbed.data.text.tokens import PADDING, START, UNKNOWN, build_bag_matrix, fit_bag, tokenize


def find_splits(data, examples):
    return {split for split, indices in data.splits.items() if np.isin(examples, indices).any()}


def test_fashion_is_stratified_and_depends_only_on_split_seed():
    data = load_data_for("data=fashion")
    counts = {split: set(np.bincount(data.get_targets(examples))) for split, examples in data.splits.items()}
    assert counts == {"train": {800}, "val": {100}, "test": {100}}
    assert gather_batch(data, data.splits["val"])["x"].aminmax() == (0, 1)
    assert np.array_equal(load_data_for("data=fashion seed=9").splits["val"], data.splits["val"])
    other = load_data_for("data=fashion data.split_seed=1")
    assert not np.array_equal(other.splits["val"], data.splits["val"])
    assert np.array_equal(other.splits["test"], data.splits["test"])


def test_duplicate_texts_share_a_split(tmp_path):
    frame = create_review_table(60)
    data = load_data_for(write_text(tmp_path, pd.concat([frame, frame.assign(text=frame.text.str.upper())])))
    assert all(len(find_splits(data, [index, index + 60])) == 1 for index in range(60))


def test_duplicate_images_share_a_split_and_a_corrupt_file_is_reported(tmp_path):
    overrides = write_images(tmp_path)
    for path in list(tmp_path.glob("pictures/*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}copy"))
    (tmp_path / "pictures/dark/truncated.png").write_bytes(b"\x89PNG\r\n")
    data = load_data_for(overrides)
    originals = pd.Series(data.names).str.replace("copy", "")
    assert all(len(find_splits(data, duplicates)) == 1 for duplicates in originals.groupby(originals).groups.values())
    assert len(data.names) == 120 and "truncated.png" in " ".join(data.messages)


def test_predefined_test_texts_affect_no_vocabulary_or_weight(train, tmp_path):
    (tmp_path / "corpus").mkdir()
    create_review_table().to_csv(tmp_path / "corpus/train.csv", index=False)
    saved = []
    for extra in ("", " novel words novel words"):
        create_review_table(33, seed=1).assign(text=lambda frame, extra=extra: frame.text + extra).to_csv(
            tmp_path / "corpus/test.csv"
        )
        run = train("data=text data.path=corpus data.representation=bag data.ngrams=2 data.naive_bayes=true model=mlp")
        assert run.result["sizes"]["test"] == 33
        checkpoint = torch.load(run.directory / "model.ckpt")
        saved.append(synthetic_data.convert_to_lists([checkpoint["data"]["fitted"], checkpoint["state_dict"]]))
    assert saved[0] == saved[1]


def test_tokens_are_left_padded(tmp_path):
    data = load_data_for(f"{write_text(tmp_path)} data.length=4")
    word_id = data.fitted["bag"]["words"].index("fine") + 3
    examples = data.load_unlabelled(pd.DataFrame({"text": ["Fine, unheard", "a b c d e<br />FINE"]}), False)
    assert gather_batch(data, examples)["x"].tolist() == [[PADDING, START, word_id, UNKNOWN], [UNKNOWN] * 3 + [word_id]]


def test_ngrams_are_repeated_and_never_cross_texts():
    tokens = tokenize(["a b c", "a b c", "c a", "b c a b"])
    bag = fit_bag(tokens, np.arange(3), None, ngrams=3)
    assert bag["words"] == ["a", "c", "b"] and [len(keys) for keys in bag["ngrams"]] == [2, 1]
    # Columns: three reserved, a, c, b, "a b", "b c", "a b c".
    assert build_bag_matrix(tokens, bag).toarray()[:, 3:].tolist() == [
        [1] * 6,
        [1] * 6,
        [1, 1, 0, 0, 0, 0],
        [1, 1, 1, 1, 1, 0],
    ]


def test_groups_never_span_splits(tmp_path):
    groups = np.arange(150) % 15
    data = load_data_for(f"{write_arrays(tmp_path, groups=groups)} data.fold=1")
    assert all(len(find_splits(data, np.flatnonzero(groups == group))) == 1 for group in range(15))


@pytest.mark.parametrize(
    "shape, y, extra, expected",
    [
        ((4,), np.arange(150) % 3, "model=mlp", ("classification", 22)),
        ((4,), np.array(["x", "y"] * 75), "model=linear loss=cross_entropy", ("classification", 22)),
        ((5, 2), np.arange(150) * 3, "model=gru loss=mae", ("regression", 22)),
        (
            (12, 12),
            np.linspace(0, 1, 300).reshape(150, 2),
            "model=resnet data.fields=true loss=huber",
            ("regression", 44),
        ),
    ],
)
def test_arrays_of_each_shape_train_with_baselines(train, tmp_path, shape, y, extra, expected):
    run = train(f"{write_arrays(tmp_path, shape, y=y)} {extra} baselines=true")
    assert (run.result["task"], len(pd.read_csv(run.directory / "predictions.csv"))) == expected
    assert len(run.result["baselines"]) == 3


def test_discrete_inputs_span_splits_and_a_missing_class_is_reported(tmp_path):
    data = load_data_for(write_arrays(tmp_path, x=np.arange(150)[:, None] % 2, y=(np.arange(150) < 2) * 1))
    assert [len(examples) for examples in data.splits.values()] == [106, 22, 22]
    assert "the test split lacks 1 of the classes: 1" in data.messages


def test_emoji_are_words():
    assert list(tokenize(["so good👍👍, 好吃!"]).words) == ["so", "good", "👍", "好", "吃", "!"]


def test_imbalanced_classes_are_reported(train, tmp_path):
    run = train(
        f"{write_arrays(tmp_path, y=(np.arange(150) < 15) * 1)} model=mlp baselines=true loss.class_weights=balanced"
    )
    majority = run.result["baselines"]["majority"]["test"]
    assert majority == pytest.approx({"accuracy": 20 / 22, "balanced_accuracy": 0.5, "macro_f1": 20 / 42})
    assert "imbalanced" in run.text and "macro F1" in run.text
