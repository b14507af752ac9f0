"""A run gives the weights and the test score of a plain Lightning script with the same config."""

import json
import math

import external_lightning
import lightning as L
import pytest
import synthetic_data
import torch
import torch.nn.functional as F
import yaml
from hydra.utils import instantiate
from torch import nn

import seedbed as api
from seedbed.tasks.classification import Classification

BLOBS = "data=none data._target_=external_lightning.Blobs"
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def build_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


class Classifier(L.LightningModule):
    def __init__(self, scheduler=None, interval="epoch", lr=0.03, compile=False):
        super().__init__()
        self.net, self.scheduler, self.interval, self.lr, self.is_compiled = (
            build_network(),
            scheduler,
            interval,
            lr,
            compile,
        )

    def setup(self, stage):
        if self.is_compiled and stage == "fit":
            self.net = torch.compile(self.net, backend="eager")

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.training_step(batch, batch_idx))

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.lr)
        if self.scheduler is None:
            return optimizer
        schedule = {"scheduler": self.scheduler(optimizer), "interval": self.interval, "monitor": "val/loss"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


class HalveWeightsCallback(L.Callback):
    def on_train_end(self, trainer, module):
        module.load_state_dict(
            {name: value // 2 if value.dim() == 0 else value / 2 for name, value in module.state_dict().items()}
        )


def create_callback(name, **arguments):
    return {"_target_": name if "." in name else f"lightning.pytorch.callbacks.{name}", **arguments}


def create_scheduler(name, **arguments):
    return {"_target_": f"torch.optim.lr_scheduler.{name}", "_partial_": True, **arguments}


BEST = create_callback("ModelCheckpoint", monitor="val/loss", mode="min")
SWA = create_callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=1)
# Callbacks, the module's arguments, the Trainer's arguments, and the checkpoint that the script tests.
CASES = {
    "swa": ([SWA], {}, {}, None),
    "swa_beside_best": ([SWA, BEST], {}, {"gradient_clip_val": 0.1}, None),
    "on_train_end": ([create_callback("test_lightning_parity.HalveWeightsCallback")], {}, {"limit_train_batches": 2}, None),
    "ema": ([create_callback("EMAWeightAveraging", decay=0.9), BEST], {}, {"accumulate_grad_batches": 4}, "best"),
    "pruning": ([create_callback("ModelPruning", pruning_fn="l1_unstructured", amount=0.2)], {}, {"deterministic": False}, None),
    "early_stopping": ([create_callback("EarlyStopping", monitor="val/loss", mode="max", patience=1), BEST | {"mode": "max"}], {}, {"min_epochs": 3}, "best"),
    "accumulation": ([create_callback("GradientAccumulationScheduler", scheduling={1: 2})], {"scheduler": create_scheduler("StepLR", step_size=1)}, {"max_steps": 10, "precision": "64-true"}, None),
    "lr_finder": ([create_callback("LearningRateFinder", num_training_steps=20)], {}, {"num_sanity_val_steps": 2}, None),
    "plateau": ([], {"scheduler": create_scheduler("ReduceLROnPlateau", mode="max", patience=0)}, {"val_check_interval": 0.5}, None),
    "per_step": ([BEST], {"scheduler": create_scheduler("LinearLR", total_iters=9), "interval": "step"}, {"check_val_every_n_epoch": 3}, "best"),
    "mixed_precision": ([], {}, {"precision": "bf16-mixed", "gradient_clip_val": 0.01, "gradient_clip_algorithm": "value", "reload_dataloaders_every_n_epochs": 1}, None),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_run_matches_plain_script(seedbed, tmp_path, case):
    callbacks, arguments, options, checkpoint = CASES[case]
    model = {"_target_": "test_lightning_parity.Classifier", **arguments}
    options = {"max_epochs": 4, "num_sanity_val_steps": 0} | options
    named_callbacks = {f"callback{index}": callback for index, callback in enumerate(callbacks)}
    for name, node in {
        "model/custom": model,
        "trainer/custom": options | {"accelerator": "cpu"},
        "callbacks/custom": named_callbacks,
    }.items():
        (tmp_path / "conf" / name).parent.mkdir(parents=True)
        (tmp_path / "conf" / f"{name}.yaml").write_text(yaml.safe_dump(node))
    overrides = f"{BLOBS} model=custom trainer=custom callbacks=custom logger=none seed=3 hydra.run.dir=run"
    run = seedbed("train", "--config-dir", "conf", *overrides.split(), directory=tmp_path / "run")
    assert run.status == 0, run.text

    L.seed_everything(3, workers=True, verbose=False)
    datamodule, module = external_lightning.Blobs(), instantiate(model)
    trainer = L.Trainer(callbacks=[instantiate(node, _convert_="all") for node in callbacks], **options, **QUIET)
    trainer.fit(module, datamodule=datamodule)
    checkpoint_path = checkpoint and trainer.checkpoint_callback.best_model_path
    trainer = L.Trainer(**QUIET, precision=options.get("precision"))
    expected = trainer.test(module, datamodule=datamodule, ckpt_path=checkpoint_path, verbose=False)[0]["test/loss"]
    assert run.result["metrics"]["test"]["loss"] == pytest.approx(expected, rel=1e-6)
    torch.testing.assert_close(synthetic_data.read_weights(run.directory), dict(module.state_dict()), rtol=0, atol=0)
    if case != "pruning":  # it changes the weights between an epoch's validation and its checkpoint
        expected = trainer.validate(module, datamodule=datamodule, verbose=False)
        assert run.result["metrics"]["val"]["loss"] == pytest.approx(expected[0]["val/loss"], rel=1e-6)


def create_warmup(optimizer, warmup_length):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda index: min(1, (index + 1) / warmup_length))


def test_scheduler_interval_is_a_key(train, tmp_path):
    job = f"{synthetic_data.write_arrays(tmp_path)} model=linear optimizer.lr=0.1 scheduler=constant"  # 7 steps in an epoch
    job += " scheduler._target_=test_lightning_parity.create_warmup +scheduler.warmup_length=20"
    assert "Set scheduler.interval=step or scheduler.interval=epoch" in train(job).text
    assert train(f"{job} +scheduler.interval=step").result["history"]["lr"] == pytest.approx([0.035, 0.07])
    sweep = train(f"-m {job} scheduler.interval=step,epoch")
    rates = [json.loads((path / "result.json").read_text())["history"]["lr"] for path in sweep.runs.values()]
    assert sorted(rates) == [pytest.approx([0.005, 0.01]), pytest.approx([0.035, 0.07])]


def test_epoch_count_is_not_used_as_step_count(train, tmp_path):
    assert (
        "Set scheduler.T_max"
        in train(f"{synthetic_data.write_arrays(tmp_path)} model=linear scheduler=cosine scheduler.interval=step").text
    )


def compute_late_error(observed, predicted):
    """Return the MAE of `predicted`, or NaN while its standard deviation is small."""
    return float(abs(observed - predicted).mean()) if predicted.std() > 0.9 else math.nan


@pytest.mark.parametrize("check_finite", [False, True])
def test_single_run_and_cohort_stop_at_same_epoch_on_nan_metric(train, tmp_path, check_finite):
    job = f"{synthetic_data.write_arrays(tmp_path)} model=mlp model.width=16 optimizer.lr=0.004 trainer.max_epochs=9 logger=none"
    job += " metric._target_=test_lightning_parity.compute_late_error +metric.higher_is_better=false"
    job += " callbacks.early_stopping.check_finite=true" * check_finite
    single, (member,) = train(job).result, train(f"-m {job}").runs.values()
    member = json.loads((member / "result.json").read_text())
    assert (single["epochs"], single["kept_epoch"]) == (member["epochs"], member["kept_epoch"])
    assert single["epochs"] == (1 if check_finite else 9) and single.get("history_epochs") == member.get(
        "history_epochs"
    )
    assert check_finite or single["history_epochs"]["val/compute_late_error"][0] > 1


def test_sparse_validation_records_its_epochs(train, tmp_path):
    result = train(
        f"{synthetic_data.write_arrays(tmp_path)} model=linear trainer.max_epochs=7 trainer.check_val_every_n_epoch=3"
    ).result
    assert result["history_epochs"] == {"val/loss": [3, 6], "val/rmse": [3, 6]} and result["epochs"] == 7


def test_refit_repeats_best_epoch_count_and_plateau_schedule(train, tmp_path):
    job = f"{synthetic_data.write_arrays(tmp_path)} model=linear refit=true trainer.min_epochs=6 trainer.max_epochs=6 optimizer.lr=0.3"
    job += " scheduler=constant scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau +scheduler.patience=0 +scheduler.mode=max +scheduler.factor=0.01"
    run = train(f"{job} callbacks.model_checkpoint.monitor=val/loss callbacks.model_checkpoint.mode=min")
    rates = torch.load(run.directory / "checkpoints/refit.ckpt", weights_only=False)["history"]["curves"]["lr"]
    assert rates == run.result["history"]["lr"][: run.result["kept_epoch"]] and len(rates) < 6 and rates[-1] < 0.3


def test_learning_rate_finder_sets_rate_of_shipped_task(train, tmp_path):
    finder = "+callbacks.finder._target_=lightning.pytorch.callbacks.LearningRateFinder +callbacks.finder.num_training_steps=30"
    history = train(f"{synthetic_data.write_arrays(tmp_path)} model=linear optimizer.lr=1e-7 {finder}").result[
        "history"
    ]
    assert len(history["lr"]) == 2 and min(history["lr"]) > 1e-5


class Unpicklable:
    """Not among the classes that torch.load accepts by default."""


def test_plain_checkpoint_resumes_with_trust_code(train):
    L.seed_everything(1, verbose=False)
    trainer = L.Trainer(max_epochs=2, enable_checkpointing=False, **QUIET)
    trainer.fit(Classifier(), datamodule=external_lightning.Blobs())
    trainer.save_checkpoint("plain.ckpt")
    torch.save(torch.load("plain.ckpt") | {"extra": Unpicklable()}, "plain.ckpt")

    job = f"{BLOBS} model=linear model._target_=test_lightning_parity.Classifier trainer.max_epochs=3 ckpt_path=plain.ckpt"
    assert "add trust_code=true" in train(job).text
    run = train(f"{job} trust_code=true")
    assert run.result["kept_epoch"] == 3 and run.result["history_epochs"]["val/loss"] == [3]
    assert synthetic_data.read_weights(run.directory)["net.1.num_batches_tracked"] == 18


def test_module_compiled_in_setup_loads(train):
    run = train(
        f"{BLOBS} model=linear model._target_=test_lightning_parity.Classifier +model.compile=true trainer.max_epochs=1"
    )
    loaded = api.load(run.directory).module
    assert torch.equal(loaded.net[0].weight, synthetic_data.read_weights(run.directory)["net._orig_mod.0.weight"])


class CompiledTask(Classification):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.network.compile(backend="aot_eager")


def test_compiled_task_trains_with_dropout(train, tmp_path):
    data = synthetic_data.write_arrays(tmp_path, count=40, y=torch.arange(40).numpy() % 2)
    run = train(
        f"{data} model=mlp model.hidden=[4] model.dropout=0.5 task._target_=test_lightning_parity.CompiledTask trainer.max_epochs=1"
    )
    assert run.result["status"] == "finished"


class ModelWithUnrelatedAttributes(nn.Sequential):
    def __init__(self, spec):
        super().__init__(nn.Flatten(), nn.Linear(math.prod(spec.shape), spec.outputs))

    def receptive_field(self):
        return 5


def test_method_named_like_an_optional_attribute_is_ignored(train, tmp_path):
    assert (
        train(
            f"{synthetic_data.write_arrays(tmp_path)} model=linear model._target_=test_lightning_parity.ModelWithUnrelatedAttributes"
        ).status
        == 0
    )
