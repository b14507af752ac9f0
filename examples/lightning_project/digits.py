"""An ordinary Lightning project: a DataModule, a network and a LightningModule."""

import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class DigitsDataModule(L.LightningDataModule):
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels."""

    def __init__(self, batch_size=64):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        pixels, labels = load_digits(return_X_y=True)
        dataset = TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels))
        self.train, self.val, self.test = random_split(dataset, [0.6, 0.2, 0.2], torch.Generator().manual_seed(42))

    def train_dataloader(self):
        return DataLoader(self.train, self.hparams.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, self.hparams.batch_size)

    def test_dataloader(self):
        return DataLoader(self.test, self.hparams.batch_size)


class DenseNet(nn.Sequential):
    """An MLP with one hidden layer of `width` units: (batch, 64) to (batch, 10)."""

    def __init__(self, width=64):
        super().__init__(nn.Linear(64, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 10))


class DigitsModule(L.LightningModule):
    """Trains `net` with `optimizer`, a function that takes the parameters."""

    def __init__(self, net, optimizer):
        super().__init__()
        self.save_hyperparameters(ignore="net", logger=False)
        self.net = net

    def training_step(self, batch, batch_idx):
        pixels, labels = batch
        loss = F.cross_entropy(self.net(pixels), labels)
        self.log("train/loss", loss)
        return loss

    def evaluate_batch(self, batch, split):
        """Log the accuracy on `batch` under the name of `split`, and return the predictions."""
        pixels, labels = batch
        logits = self.net(pixels)
        self.log(f"{split}/acc", (logits.argmax(1) == labels).float().mean())
        # Optional: with these, confidence intervals cover the sampling of test examples as well as the seeds.
        return {"predicted": logits, "observed": labels}

    def validation_step(self, batch, batch_idx):
        return self.evaluate_batch(batch, "val")

    def test_step(self, batch, batch_idx):
        return self.evaluate_batch(batch, "test")

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())
