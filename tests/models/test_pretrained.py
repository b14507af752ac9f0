"""model=pretrained, on small random backbones that are saved in the format of the model hubs."""

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch

import seedbed as api
from seedbed.data.common import backbone
from seedbed.export import Exporter


def build_vocabulary():
    words = sorted(set(" ".join(synthetic_data.create_review_table().text).split()))
    return {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}


@pytest.fixture
def images(tmp_path):
    timm = pytest.importorskip("timm", reason="needs the timm extra")

    def save_backbone(seed):
        torch.manual_seed(seed)
        net = timm.create_model("test_resnet")
        net.pretrained_cfg |= {"input_size": (3, 32, 32)}
        timm.models.save_for_hf(net, tmp_path / "backbone", safe_serialization=True)

    return synthetic_data.write_images(tmp_path), tmp_path / "pictures", save_backbone


@pytest.fixture
def text(tmp_path):
    transformers = pytest.importorskip("transformers", reason="needs the transformers extra")

    def save_backbone(seed):
        vocabulary = build_vocabulary()
        tokenizer = transformers.BertTokenizer(vocab=vocabulary)
        tokenizer.save_pretrained(tmp_path / "backbone")
        torch.manual_seed(seed)
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(
            tmp_path / "backbone"
        )

    return synthetic_data.write_text(tmp_path), tmp_path / "reviews.csv", save_backbone


@pytest.mark.parametrize("kind", ["images", "text"])
def test_frozen_features_are_computed_once_and_tied_to_the_backbone(request, train, tmp_path, monkeypatch, kind):
    data, source, save_backbone = request.getfixturevalue(kind)
    save_backbone(seed=0)
    job = f"{data} model=pretrained model.name={tmp_path / 'backbone'} optimizer.lr=0.1 trainer.max_epochs=15"
    run = train(job)
    assert run.result["metrics"]["test"]["accuracy"] > 0.8
    with monkeypatch.context() as patch:
        patch.delattr(backbone, "compute_features")
        assert train(f"{job} seed=2 model.dropout=0.3 trainer.max_epochs=1").status == 0
    assert_predictions_match_run(run, source)
    save_backbone(seed=1)
    with pytest.raises(api.errors.UserError, match="not those that this run's head was trained on"):
        api.load(run.directory).predict(source)


@pytest.mark.parametrize("kind", ["images", "text"])
def test_fine_tuning_uses_backbone_learning_rate(request, train, tmp_path, kind):
    load_file = pytest.importorskip("safetensors.torch", reason="needs the timm or transformers extra").load_file

    data, source, save_backbone = request.getfixturevalue(kind)
    save_backbone(seed=0)
    model = f"model=pretrained model.name={tmp_path / 'backbone'} model.frozen=false model.backbone_lr_factor=0.01"
    run = train(
        f"{data} {model} optimizer.lr=0.01 scheduler=constant data.batch_size=200 callbacks=none"
    )  # two steps of Adam
    before, after = load_file(tmp_path / "backbone/model.safetensors"), synthetic_data.read_weights(run.directory)
    name = "conv1.0.weight" if kind == "images" else "encoder.layer.0.output.dense.weight"
    assert 0.3e-4 < (after[f"network.model.backbone.net.{name}"] - before[name]).abs().max() < 2e-4
    assert after["network.model.head.weight"].abs().max() > 0.009
    assert_predictions_match_run(run, source)


def test_frozen_backbone_is_unchanged_under_augmentation(images, train, tmp_path):
    load_file = pytest.importorskip("safetensors.torch", reason="needs the timm or transformers extra").load_file

    data, _, save_backbone = images
    save_backbone(seed=0)
    after = synthetic_data.read_weights(
        train(f"{data} model=pretrained model.name={tmp_path / 'backbone'} data.flip=true").directory
    )
    for name, weights in load_file(tmp_path / "backbone/model.safetensors").items():
        assert name.startswith("fc.") or torch.equal(after[f"network.model.backbone.net.{name}"], weights)


def test_unsupported_data_is_an_error(train, tmp_path):
    assert "Use images or text" in train(f"{synthetic_data.write_arrays(tmp_path)} model=pretrained").text


def assert_predictions_match_run(run, source):
    expected = pd.read_csv(run.directory / "predictions.csv")
    actual = api.load(run.directory).predict(source).filter(regex="^(example|probability_)").set_index("example")
    np.testing.assert_allclose(actual.loc[expected.example], expected[actual.columns], atol=1e-4)
    exporter = Exporter(run.directory)
    exported = exporter.pipeline({"x": torch.from_numpy(exporter.inputs(source)["x"])})
    np.testing.assert_allclose(exported.detach(), actual, atol=1e-4)
