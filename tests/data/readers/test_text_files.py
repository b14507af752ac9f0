"""Reading texts from tables, class directories and tar archives."""

import gzip
import io
import tarfile
from collections import Counter

import pandas as pd
import pytest

from seedbed.data.readers import corpus
from seedbed.data.readers.corpus import read_corpus, read_unlabelled_texts
from seedbed.data.text import tokens
from seedbed.errors import UserError

FILES = {
    "set/train/pos/10.txt": "Très bon\r\n".encode("cp1252"),
    "set/train/pos/9.txt": "Très bien".encode("utf-8-sig"),
    "set/train/unsup/1.txt": b"unlabelled",
    "set/train/urls.txt": b"loose",
    "set/test/neg/1.txt": b"dull",
    "set/test/neg/._1.txt": b"hidden",
}


def write_tar(path, names):
    with gzip.GzipFile(path, "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(FILES[name])
            archive.addfile(member, io.BytesIO(FILES[name]))
    return path


def test_directories_and_tars_in_any_order_agree(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    tars = write_tar(tmp_path / "a.tar.gz", FILES), write_tar(tmp_path / "b.tgz", reversed(FILES))
    for path in (tmp_path / "set", *tars):
        actual = read_corpus(path, None, None)
        assert actual.names == ["test/neg/1.txt", "train/pos/9.txt", "train/pos/10.txt"]
        assert actual.texts == ["dull", "Très bien", "Très bon"]
        assert (actual.labels, list(actual.splits)) == (["neg", "pos", "pos"], ["test", "train", "train"])
    assert read_unlabelled_texts([tars[0]], None).names == actual.names


def test_tar_is_parsed_once_per_content(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tar.gz", FILES)
    first = read_corpus(path, None, None).texts
    with monkeypatch.context() as patch:
        patch.delattr(corpus, "_read_tar")
        assert read_corpus(path, None, None).texts == first
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(UserError, match="a.tar.gz as a tar archive"):
        read_corpus(path, None, None)


def test_corrupt_cache_entries_are_recomputed(tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tokens, "MIN_CACHED_CHARACTERS", 0)
    path = write_tar(tmp_path / "a.tar.gz", FILES)

    def read_and_tokenize():
        texts = read_corpus(path, None, None).texts
        tokenized = tokens.tokenize(texts, cache=True)
        return texts, tokenized.words[tokenized.ids].tolist()

    expected = read_and_tokenize()
    entries = [*tmp_path.glob("cache/*.arrow"), *tmp_path.glob("cache/*.feather")]
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert read_and_tokenize() == expected


def test_split_tables_are_read_without_empty_rows(tmp_path):
    (tmp_path / "train.csv").write_text('Review;Stars\n"Good; very\ngood";5\n;1\nNo label;\nNA;1\n')
    (tmp_path / "test.csv").write_text("review,stars\nFine,5.0\n")
    (tmp_path / "test_labels.csv").write_text("id,stars\n1,5\n")
    actual = read_corpus(tmp_path, "review", "stars")
    assert (actual.texts, actual.labels) == (["Good; very\ngood", "NA", "Fine"], ["5", "1", "5"])
    assert list(actual.splits) == ["train", "train", "test"]
    assert actual.notes == ["left out 2 with an empty text or label: train.csv/row 2, train.csv/row 3"]


def test_unlabelled_input_keeps_empty_texts(tmp_path):
    assert read_unlabelled_texts(pd.DataFrame({"text": ["a", None, ""]}), None).texts == ["a", "", ""]
    (tmp_path / "a.csv").write_text('text\none; two\n""\nthree\n')
    (tmp_path / "b.txt").write_text("")
    actual = read_unlabelled_texts([tmp_path / "a.csv", tmp_path / "b.txt"], "text")
    assert actual.texts == ["one; two", "", "three", ""]
    assert len(set(actual.names)) == 4


def test_imdb_has_the_published_sizes(real_data):
    actual = read_corpus(real_data / "imdb" / "aclImdb_v1.tar.gz", None, None)
    assert list(Counter(zip(actual.splits, actual.labels, strict=True)).values()) == [12_500] * 4
    assert actual.notes == []
