"""Vectorized tokenization, vocabularies and bags of n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather as feather
from scipy import sparse

from seedbed.utils.hashing import compute_hash
from seedbed.utils.storage import load_cached

PADDING, START, UNKNOWN, RESERVED = 0, 1, 2, 3

# Tags and punctuation separate words. !, ?, emoji and each character of a script without spaces are tokens.
SEPARATORS = r"<br\s*/?>|[^\pL\pM\pN\p{So}'!?\s]+"
STANDALONE = r"([!?\p{So}\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
MIN_CACHED_CHARACTERS = 1_000_000


@dataclass
class Tokens:
    """The concatenated tokens of all texts. Text i is `words[ids[offsets[i]:offsets[i + 1]]]`."""

    words: pd.Index
    ids: np.ndarray
    offsets: np.ndarray

    def get_text_indices(self) -> np.ndarray:
        """Return the index of each token's text."""
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(np.diff(self.offsets))

    def get_token_mask(self, texts: np.ndarray) -> np.ndarray:
        """Return for each token whether its text is among the indices `texts`."""
        return np.isin(np.arange(len(self.offsets) - 1), texts).repeat(np.diff(self.offsets))

    def split_by_text(self) -> list[np.ndarray]:
        """Return the `ids` of each text."""
        return np.split(self.ids, self.offsets[1:-1])

    def find_most_frequent(self, texts: np.ndarray, limit: int | None) -> list[str]:
        """Return the `limit` most frequent words of the text indices `texts`, with ties in alphabetical order."""
        counts = pd.Series(np.bincount(self.ids[self.get_token_mask(texts)], minlength=len(self.words)), self.words)
        return counts[counts > 0].sort_index().sort_values(ascending=False, kind="stable").index[:limit].tolist()

    def encode_words(self, vocabulary: list[str]) -> np.ndarray:
        """Return each token's index in `vocabulary` plus RESERVED, or UNKNOWN."""
        position = pd.Index(vocabulary, dtype="str").get_indexer(self.words)
        return np.where(position < 0, UNKNOWN, position + RESERVED).astype(np.int32)[self.ids]


def split_words(texts: Sequence[str]) -> pa.ListArray:
    """Return the normalized, lowercase words of each of `texts`, dictionary-encoded."""
    text = pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKC")
    text = pc.replace_substring(pc.utf8_lower(text), "’", "'")
    text = pc.replace_substring_regex(text, SEPARATORS, " ")
    text = pc.replace_substring_regex(text, STANDALONE, r" \1 ")
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
    return pa.ListArray.from_arrays(words.offsets, words.flatten().dictionary_encode())


def tokenize(texts: Sequence[str], cache: bool = False) -> Tokens:
    """Return the tokens of `texts`. With `cache`, those of a large corpus are cached on disk."""

    def write_entry(path: Path) -> None:
        feather.write_feather(pa.table({"words": split_words(texts)}), path, chunksize=len(texts))

    def read_entry(path: Path) -> pa.ListArray:
        return feather.read_table(path, use_threads=False)["words"].chunk(0)

    if cache and sum(map(len, texts)) > MIN_CACHED_CHARACTERS:
        key = compute_hash(SEPARATORS, STANDALONE, "\0".join(texts))
        lists = load_cached(f"words-{key}.feather", write_entry, read_entry)
    else:
        lists = split_words(texts)
    words = lists.flatten()
    return Tokens(pd.Index(words.dictionary.to_pandas()), words.indices.to_numpy(), lists.offsets.to_numpy())


def fit_bag(tokens: Tokens, texts: np.ndarray, words: int | None, ngrams: int) -> dict:
    """Return the `words` most frequent words of the indices `texts`, and their repeated n-grams up to `ngrams`."""
    bag: dict = {"words": tokens.find_most_frequent(texts, words), "ngrams": []}
    train_mask = tokens.get_token_mask(texts)
    word_ids = tokens.encode_words(bag["words"])[train_mask]
    text_indices = tokens.get_text_indices()[train_mask]
    ngram_ids = word_ids
    for _ in range(ngrams - 1):
        keys = extend_ngrams(ngram_ids, word_ids, text_indices)
        unique_keys, counts = np.unique(keys[keys >= 0], return_counts=True)
        bag["ngrams"].append(unique_keys[counts > 1])
        ngram_ids = pd.Index(bag["ngrams"][-1]).get_indexer(keys)
    return bag


def extend_ngrams(ngram_ids: np.ndarray, word_ids: np.ndarray, text_indices: np.ndarray) -> np.ndarray:
    """Return for each token a key of the preceding entry of `ngram_ids` and its entry of `word_ids`.

    The key is -1 if that n-gram is unknown, or if `text_indices` shows that it belongs to another text.
    """
    keys = np.full(len(word_ids), -1)
    is_valid = (ngram_ids[:-1] >= 0) & (text_indices[1:] == text_indices[:-1])
    keys[1:] = np.where(is_valid, ngram_ids[:-1].astype(np.int64) << 32 | word_ids[1:], -1)
    return keys


def build_bag_matrix(tokens: Tokens, bag: dict) -> sparse.csr_array:
    """Return a binary matrix (texts, columns) of the words and n-grams of `bag` that occur in `tokens`."""
    word_ids = tokens.encode_words(bag["words"])
    text_indices = tokens.get_text_indices()
    text_count = len(tokens.offsets) - 1

    def build_indicators(ngram_ids: np.ndarray, width: int) -> sparse.csr_array:
        is_known = ngram_ids >= 0
        positions = text_indices[is_known], ngram_ids[is_known].astype(np.int32)
        return sparse.csr_array((np.ones(is_known.sum(), bool), positions), shape=(text_count, width))

    ngram_ids = word_ids
    blocks = [build_indicators(word_ids, len(bag["words"]) + RESERVED)]
    for ngram_keys in bag["ngrams"]:
        ngram_ids = pd.Index(ngram_keys).get_indexer(extend_ngrams(ngram_ids, word_ids, text_indices))
        blocks.append(build_indicators(ngram_ids, len(ngram_keys)))
    return sparse.hstack(blocks, format="csr").astype(np.float32)


def compute_naive_bayes_ratio(matrix: sparse.csr_array, in_class: np.ndarray) -> np.ndarray:
    """Return each column's log-count ratio in `matrix`: rows `in_class` to the rest (Wang and Manning, 2012)."""
    positive = 1 + in_class.astype(np.float32) @ matrix
    negative = 1 + (~in_class).astype(np.float32) @ matrix
    return np.log(positive / positive.sum()) - np.log(negative / negative.sum())
