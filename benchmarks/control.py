"""The control: the same networks, batches and steps on stock Lightning, one run after another.

    python benchmarks/control.py experiment=m5_weight_decay

It takes train.py's overrides, and prints each run's seconds, in total and in Trainer.fit.
Unlike seedbed's command, it has no baselines, progress bar, result files or report.
"""

import json
import sys
import tempfile
import time

import lightning
import torch
import torch.nn.functional as F
from stock_layers import with_stock_layers
from torch.utils.data import DataLoader, TensorDataset

from seedbed.data.base import MIN_EVALUATION_BATCH_SIZE
from seedbed.sweep.compose import compose_sweep
from seedbed.tasks.classification import expand_binary_logit
from seedbed.training.builders import build_network
from seedbed.training.datamodules import load_data
from seedbed.training.instantiate import resolve_target


class ControlModule(lightning.LightningModule):
    def __init__(self, config, data, batch_keys):
        super().__init__()
        self.network = with_stock_layers(build_network(config["model"], data.spec, data.spec.outputs))
        self.config, self.is_classification, self.batch_keys = config, bool(data.labels), batch_keys

    def compute_loss(self, tensors):
        batch = dict(zip(self.batch_keys, tensors, strict=True))
        output = self.network(batch)
        if self.is_classification:
            return F.cross_entropy(expand_binary_logit(output), batch["observed"])
        return F.mse_loss(output, batch["y"])

    def training_step(self, tensors, _):
        loss = self.compute_loss(tensors)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, tensors, _):
        self.log("val/loss", self.compute_loss(tensors))

    def test_step(self, tensors, _):
        self.log("test/loss", self.compute_loss(tensors))

    def configure_optimizers(self):
        optimizer, arguments = resolve_target("optimizer", self.config["optimizer"])
        return optimizer(self.parameters(), **arguments)


def train_job(job, directory):
    """Train and test `job` with its logs in `directory`, and return the seconds of the fit and of the whole run."""
    data, loaders = load_data(job), {}
    for split, examples in data.splits.items():
        batch = data.gather(torch.from_numpy(examples))
        batch_keys = [key for key in ("x", "context", "codes", "observed" if data.labels else "y") if key in batch]
        batch_size = data.batch_size if split == "train" else max(data.batch_size, MIN_EVALUATION_BATCH_SIZE)
        dataset = TensorDataset(*(batch[name] for name in batch_keys))
        loaders[split] = DataLoader(dataset, batch_size, shuffle=split == "train" and data.shuffle)
    run_start_time = time.perf_counter()
    lightning.seed_everything(job.config["seed"])
    module = ControlModule(job.config, data, batch_keys)
    trainer = lightning.Trainer(
        **{key: job.config["trainer"][key] for key in ("max_epochs", "gradient_clip_val", "accelerator")},
        devices=1,
        default_root_dir=directory,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    fit_start_time = time.perf_counter()
    trainer.fit(module, loaders["train"], loaders.get("val"))
    seconds = time.perf_counter() - fit_start_time
    trainer.test(module, loaders["test"], verbose=False)
    return {"fit": seconds, "total": time.perf_counter() - run_start_time}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps([train_job(job, temporary_directory) for job in compose_sweep(sys.argv[1:])]), flush=True)
