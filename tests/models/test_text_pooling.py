"""Text backbones apply what they declare for sentence-transformers, and older runs keep mean pooling."""

import json

import numpy as np
import pytest
import synthetic_data
import torch
import torch.nn.functional as F
from test_pretrained import assert_predictions_match_run, build_vocabulary

import seedbed as api
from seedbed.errors import UserError
from seedbed.models.backbones import TextBackbone

transformers = pytest.importorskip("transformers", reason="needs the transformers extra")
TEXTS = ["w1 w2 fine w3 w4 w5", "dull"]


@pytest.fixture
def model_directory(tmp_path):
    vocabulary = build_vocabulary()
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(tmp_path / "backbone")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(vocabulary), initializer_range=0.5, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "backbone")
    return tmp_path / "backbone"


def declare_modules(directory, pooling_config, *further_modules, **transformer_config):
    paths = {"Transformer": ""} | {
        name: f"{index}_{name}" for index, name in enumerate(["Pooling", *further_modules], 1)
    }
    modules = [{"path": path, "type": f"sentence_transformers.models.{name}"} for name, path in paths.items()]
    files = {"modules.json": modules, "1_Pooling/config.json": pooling_config}
    for name, content in (files | {"sentence_bert_config.json": transformer_config}).items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(json.dumps(content))


@torch.no_grad()
def embed_texts(directory):
    """The embeddings of the padded batch `TEXTS`, and each text's token states without padding."""
    backbone = TextBackbone(str(directory)).eval()
    states = [backbone.net(**backbone.tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    embeddings = backbone(torch.from_numpy(backbone.tokenize(TEXTS, 12)).long())
    assert embeddings.shape[1] == backbone.width
    return embeddings, states


def compute_weighted_mean(states):
    weights = torch.arange(1.0, len(states) + 1)
    return weights @ states / weights.sum()


@pytest.mark.parametrize(
    "config, pool",
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.sum(0) / len(states) ** 0.5),
        ({"pooling_mode": "weightedmean"}, compute_weighted_mean),
        ({"pooling_mode": ["lasttoken", "mean"]}, lambda states: torch.cat([states[-1], states.mean(0)])),
    ],
)
def test_declared_pooling_ignores_padding(model_directory, config, pool):
    if config:
        declare_modules(model_directory, config)
    actual, states = embed_texts(model_directory)
    torch.testing.assert_close(actual, torch.stack([pool(text_states) for text_states in states]))


def test_dense_and_normalize_modules_follow_pooling(model_directory):
    declare_modules(model_directory, {"pooling_mode": "cls"}, "Dense", "Normalize")
    (model_directory / "2_Dense").mkdir()
    config = {"in_features": 8, "out_features": 3, "activation_function": "torch.nn.modules.activation.Tanh"}
    (model_directory / "2_Dense/config.json").write_text(json.dumps(config))
    weight, bias = torch.randn(3, 8), torch.randn(3)
    torch.save({"linear.weight": weight, "linear.bias": bias}, model_directory / "2_Dense/pytorch_model.bin")
    actual, states = embed_texts(model_directory)
    first_states = torch.stack([text_states[0] for text_states in states])
    torch.testing.assert_close(actual, F.normalize(F.linear(first_states, weight, bias).tanh()))


def test_unknown_pooling_mode_is_an_error(model_directory):
    declare_modules(model_directory, {"pooling_mode": "median"})
    with pytest.raises(UserError, match=r"pooling_mode=\['median'\]"):
        TextBackbone(str(model_directory))


def test_max_seq_length_is_default_limit_and_lowercasing_applies(model_directory, tmp_path):
    declare_modules(model_directory, {"pooling_mode": "mean"}, max_seq_length=6, do_lower_case=True)
    overrides = f"{synthetic_data.write_text(tmp_path)} +data.backbone={model_directory}"
    assert synthetic_data.load_data_for(overrides).fitted["length"] == 6
    assert synthetic_data.load_data_for(f"{overrides} data.length=9").fitted["length"] == 9
    np.testing.assert_array_equal(*TextBackbone(str(model_directory)).tokenize(["FINE", "fine"], 6))


@pytest.mark.parametrize("frozen", [True, False])
def test_run_predicts_with_pooling_that_it_was_trained_with(model_directory, train, tmp_path, frozen):
    source = tmp_path / "reviews.csv"
    job = f"{synthetic_data.write_text(tmp_path)} model=pretrained model.name={model_directory} model.frozen={frozen} optimizer.lr=0.1 logger=none"
    mean_run = train(job)
    # Earlier releases ignored the declaration, and stored no `declared_config`.
    checkpoint = torch.load(mean_run.directory / "model.ckpt")
    del checkpoint["data"]["fitted"]["declared_config"]
    torch.save(checkpoint, mean_run.directory / "model.ckpt")
    declare_modules(model_directory, {"pooling_mode": ["cls", "max"]}, "Normalize")
    assert_predictions_match_run(mean_run, source)

    declared_run = train(job)
    assert synthetic_data.read_weights(declared_run.directory)["network.model.head.weight"].shape[1] == 16
    assert_predictions_match_run(declared_run, source)
    declare_modules(model_directory, {"pooling_mode": ["cls", "mean"]}, "Normalize")
    with pytest.raises(UserError, match="train again"):
        api.load(declared_run.directory).predict(source)
