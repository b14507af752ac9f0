"""The DataModule for text classification."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import Batch, DataSpec, Source
from seedbed.data.common.backbone import (
    check_weights,
    compute_features,
    compute_weights_hash,
    get_cached_features,
    load_text_backbone,
)
from seedbed.data.common.duplicates import group_near_duplicates, merge_groups
from seedbed.data.common.examples import Examples, find_exact_duplicates
from seedbed.data.readers.corpus import Corpus, read_corpus, read_unlabelled_texts
from seedbed.data.text.duplicates import find_text_clusters
from seedbed.data.text.tokens import (
    RESERVED,
    build_bag_matrix,
    compute_naive_bayes_ratio,
    fit_bag,
    tokenize,
)
from seedbed.data.text.transform import TextTransform, pad_bags, pad_sequences
from seedbed.errors import UserError
from seedbed.models.backbones import PADDING_ID
from seedbed.utils.hashing import compute_hash
from seedbed.utils.validation import FractionBelowOne, PositiveInt, StrictBool

EXCERPT_LENGTH = 300  # characters of a text that the report shows
MAX_DEFAULT_LENGTH = 500
WORD_KEYS = ("representation", "vocabulary", "ngrams", "naive_bayes", "embedding", "word_dropout")


@dataclass(eq=False, kw_only=True)
class Text(Examples):
    """Labelled texts, as token sequences (length,), as bags of words and n-grams, or as the inputs of a backbone.

    Args:
        batch_size: None is 64, or 16 to fine-tune a backbone.
        text: The text column of a table.
        label: The label column of a table.
        encoding: The encoding of the files. None detects it.
        representation: "tokens" for sequences, or "bag".
        vocabulary: How many of the most frequent training words to keep. None keeps all.
        length: How many tokens to keep from the end of each text. None fits 95% of the texts, up to 500.
        ngrams: The maximum n-gram length of a bag.
        naive_bayes: Whether a bag weights each n-gram by its naive Bayes log-count ratio.
        embedding: The embedding width. For a bag, None gives the model one input per word.
        word_dropout: The probability of dropping a word in training.
        backbone: The name of a pretrained transformers model. Set by model=pretrained.
        frozen: Whether the backbone's weights stay fixed. Set by model=pretrained.
    """

    has_static_examples = True
    is_exportable = True

    kind = "text"
    network_keys = (*WORD_KEYS, "length", "backbone", "frozen")

    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    text: str | None = "text"
    label: str | None = "label"
    encoding: str | None = None
    representation: Literal["tokens", "bag"] = "tokens"
    vocabulary: PositiveInt | None = 10_000
    length: PositiveInt | None = None
    ngrams: PositiveInt = 1
    naive_bayes: StrictBool = False
    embedding: PositiveInt | None = 32
    word_dropout: FractionBelowOne = 0.0
    backbone: str | None = None
    frozen: StrictBool = True

    def load(self) -> None:
        corpus = read_corpus(self.resolve_path(), self.text, self.label, self.encoding)
        self.texts = corpus.texts
        self.tokens = tokenize(corpus.texts, cache=True)
        self.messages = corpus.notes
        output_count = self.set_classes(corpus.labels)
        clusters = find_text_clusters(self.tokens, self.targets)
        duplicate_ids = find_exact_duplicates(self.tokens.split_by_text())
        groups = group_near_duplicates(self, duplicate_ids, clusters, corpus.names, corpus.splits)
        self.split_examples(corpus.names, groups, corpus.splits)
        if self.backbone is not None:
            self.spec = self.prepare_for_backbone(output_count)
        elif self.representation == "bag":
            self.spec = self.prepare_bags(output_count)
        else:
            self.spec = self.prepare_sequences(output_count)
        if self.batch_size is None:
            self.batch_size = 64 if self.backbone is None or self.frozen else 16

    def prepare_bags(self, output_count: int) -> DataSpec:
        """Fit the n-gram vocabulary, encode all texts as bags, and return the spec for `output_count` outputs."""
        train = self.splits["train"]
        self.fitted["bag"] = fit_bag(self.tokens, train, self.vocabulary, self.ngrams)
        self.matrix = build_bag_matrix(self.tokens, self.fitted["bag"])
        if self.naive_bayes:
            matrix = self.matrix[train]
            ratios = [compute_naive_bayes_ratio(matrix, self.targets[train] == label) for label in range(output_count)]
            self.fitted["strength"] = np.abs(ratios).max(0)
        vocabulary = self.matrix.shape[1]
        self.messages.append(f"vocabulary of {vocabulary:,}")
        return DataSpec(
            (vocabulary,),
            output_count,
            vocabulary=vocabulary,
            embedding=self.embedding,
            bag=True,
            word_dropout=self.word_dropout,
        )

    def prepare_sequences(self, output_count: int) -> DataSpec:
        """Fit the vocabulary, encode all texts as word IDs, and return the spec for `output_count` outputs."""
        if not self.embedding:
            raise UserError("Token sequences need an embedding: set data.embedding, such as data.embedding=32.")
        self.fitted["bag"] = fit_bag(self.tokens, self.splits["train"], self.vocabulary, ngrams=1)
        self.ids = self.tokens.encode_words(self.fitted["bag"]["words"])
        length = self.length or min(self.compute_typical_length(np.diff(self.tokens.offsets)), MAX_DEFAULT_LENGTH)
        vocabulary = len(self.fitted["bag"]["words"]) + RESERVED
        self.messages.append(f"vocabulary of {vocabulary:,}; the last {length} tokens of each text")
        return DataSpec(
            (length,), output_count, vocabulary=vocabulary, embedding=self.embedding, word_dropout=self.word_dropout
        )

    def compute_typical_length(self, lengths: np.ndarray) -> int:
        """Return a length above 95% of the training split's `lengths`."""
        return int(np.quantile(lengths[self.splits["train"]], 0.95)) + 1

    def prepare_for_backbone(self, output_count: int) -> DataSpec:
        """Tokenize all texts for the backbone, embed them if it is frozen, and return the spec."""
        self.fitted["declared_config"] = True
        backbone = load_text_backbone(str(self.backbone), self.fitted)
        if self.length and self.length > backbone.max_token_count:
            raise UserError(
                f"{backbone.name} reads at most {backbone.max_token_count} tokens. Lower data.length={self.length}."
            )
        self.ids = backbone.tokenize(self.texts, self.length or backbone.max_seq_length)
        lengths = (self.ids != PADDING_ID).sum(1)
        length = self.fitted["length"] = self.length or min(
            self.compute_typical_length(lengths), backbone.max_seq_length
        )
        if length < self.ids.shape[1]:
            self.ids = backbone.tokenize(self.texts, length)  # slicing would drop the end-of-text token
        self.messages.append(f"{backbone.name} reads up to {length} tokens of each text")
        if unused := [f"data.{key}" for key in WORD_KEYS if getattr(self, key) != getattr(Text, key)]:
            self.messages.append(f"it has its own tokenizer, and does not use {', '.join(unused)}")
        if not self.frozen:
            return DataSpec((length,), output_count)
        weights = self.fitted["backbone_weights"] = compute_weights_hash(backbone)
        key = compute_hash(weights, length, self.ids.tobytes())
        self.features = get_cached_features(backbone, self.get_backbone_inputs, self.sort_by_length(), key)
        return DataSpec((backbone.width,), output_count)

    def get_backbone_inputs(self, rows: np.ndarray) -> Tensor:
        """Return the token IDs of the texts `rows` as (n, length)."""
        return torch.from_numpy(self.ids[rows]).long()

    def sort_by_length(self) -> np.ndarray:
        """Return the example indices sorted by token count, so that batches need little padding."""
        return np.argsort((self.ids != PADDING_ID).sum(1), kind="stable")

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        corpus = read_unlabelled_texts(source, self.text, self.encoding)
        self.set_new_corpus(corpus)
        return self.set_unlabelled(corpus.names)

    def load_labelled(self, source: Source) -> np.ndarray:
        if isinstance(source, list) and len(source) > 1:
            raise UserError(f"Labelled texts need one path, got {len(source)}. Give one table, directory or archive.")
        corpus = read_corpus(source[0] if isinstance(source, list) else source, self.text, self.label, self.encoding)
        self.set_new_corpus(corpus)
        groups = merge_groups(find_exact_duplicates(self.tokens.split_by_text()), find_text_clusters(self.tokens))
        return self.set_labelled(corpus.names, corpus.labels or [], groups)

    def set_new_corpus(self, corpus: Corpus) -> None:
        """Encode the texts of `corpus` with the fitted vocabulary or the backbone."""
        self.texts = corpus.texts
        self.tokens = tokenize(corpus.texts)
        self.messages = corpus.notes
        if self.backbone is not None:
            backbone = load_text_backbone(self.backbone, self.fitted)
            self.ids = backbone.tokenize(self.texts, self.fitted["length"])
            if self.frozen:
                check_weights(backbone, self.fitted["backbone_weights"])
                self.features = compute_features(backbone, self.get_backbone_inputs, self.sort_by_length())
        elif self.spec.bag:
            self.matrix = build_bag_matrix(self.tokens, self.fitted["bag"])
        else:
            self.ids = self.tokens.encode_words(self.fitted["bag"]["words"])

    def gather(self, examples: Tensor) -> Batch:
        rows = examples.numpy()
        if self.backbone is not None:
            arrays = {"x": self.features[rows] if self.frozen else self.ids[rows].astype(np.int64)}
        elif self.spec.bag:
            arrays = pad_bags(self.matrix[rows], self.fitted.get("strength"))
        else:
            arrays = {"x": pad_sequences(self.ids, self.tokens.offsets, rows, self.spec.shape[0])}
        arrays["observed"] = self.targets[rows]
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def get_display_inputs(self, examples: np.ndarray) -> np.ndarray:
        return np.array([self.texts[example][:EXCERPT_LENGTH] for example in examples], dtype=str)

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.text.baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def create_transform(self) -> TextTransform:
        return TextTransform(self)
