"""A user's Lightning project, for speed.py. As a script, it trains the seeds sequentially, as the control.

python benchmarks/external_project.py SEEDS EPOCHS
"""

import sys
import tempfile

import lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class RandomData(lightning.LightningDataModule):
    def setup(self, stage):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(8000, 64, generator=generator)
        self.datasets = [TensorDataset(split, split[:, :10].argmax(1)) for split in x.split([6000, 1000, 1000])]

    def train_dataloader(self):
        return DataLoader(self.datasets[0], 64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.datasets[1], 64)

    def test_dataloader(self):
        return DataLoader(self.datasets[2], 64)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val/acc", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def test_step(self, batch, batch_idx):
        self.log("test/acc", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    seed_count, epoch_count = map(int, sys.argv[1:])
    trainer_arguments = {"num_sanity_val_steps": 0, "enable_progress_bar": False, "enable_model_summary": False}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for seed in range(seed_count):
            lightning.seed_everything(seed, workers=True)
            datamodule, module = RandomData(), Classifier()
            trainer = lightning.Trainer(
                max_epochs=epoch_count, devices=1, default_root_dir=temporary_directory, **trainer_arguments
            )
            trainer.fit(module, datamodule=datamodule)
            trainer.test(module, datamodule=datamodule, verbose=False)
