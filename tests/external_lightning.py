"""Lightning code that does not import seedbed."""

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, random_split


def create_blobs(count, seed, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (count,), generator=generator)
    return (torch.randn(count, 4, generator=generator) + 2 * F.one_hot(labels, 4)).to(dtype), labels


class Blobs(L.LightningDataModule):
    def __init__(self, batch_size=16, workers=0, fold=0, options=None):
        super().__init__()
        self.batch_size, self.workers, self.fold = batch_size, workers, fold
        self.noise = options.noise if options else 0.0  # attribute access requires a DictConfig
        torch.rand(3)  # makes the initial weights depend on the order of construction

    def setup(self, stage):
        self.datasets = [TensorDataset(*create_blobs(count, self.fold + count)) for count in (96, 40, 50)]

    def train_dataloader(self):
        return DataLoader(self.datasets[0], self.batch_size, shuffle=True, num_workers=self.workers)

    def val_dataloader(self):
        return DataLoader(self.datasets[1], self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.datasets[2], self.batch_size)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*create_blobs(96, int(torch.randint(1000, ()))), strict=True)


class Streaming(Blobs):
    def train_dataloader(self):
        return DataLoader(Stream(), self.batch_size)


class Triples(Blobs):
    def train_dataloader(self):
        return DataLoader(TensorDataset(*create_blobs(96, 0), torch.arange(96)), self.batch_size)


class Float64Dataset(Dataset):
    """Yields arrays of NumPy's default dtype."""

    def __len__(self):
        return 120

    def __getitem__(self, index):
        x = create_blobs(1, index, torch.float64)[0][0].numpy()
        return x, x[:2] - x[2:]


class LoggingModule(L.LightningModule):
    """Returns no predictions. Has two parameter groups and a per-step scheduler."""

    def __init__(self, lr=0.03, name="acc"):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1]) + 0.01 * self.net[0].weight.abs().mean()

    def compute_accuracy(self, batch):
        return (self.net(batch[0]).argmax(1) == batch[1]).float().mean()

    def validation_step(self, batch, batch_idx):
        self.log(f"val/{self.hparams.name}", self.compute_accuracy(batch))

    def test_step(self, batch, batch_idx):
        self.log(f"test/{self.hparams.name}", self.compute_accuracy(batch))

    def configure_optimizers(self):
        groups = [{"params": self.net[0].parameters(), "lr": self.hparams.lr / 3}, {"params": self.net[3].parameters()}]
        optimizer = torch.optim.AdamW(groups, self.hparams.lr)
        warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 8))
        return [optimizer], [{"scheduler": warm_up, "interval": "step"}]


class PredictingModule(LoggingModule):
    def test_step(self, batch, batch_idx):
        super().test_step(batch, batch_idx)
        return {"predicted": self.net(batch[0]), "observed": batch[1]}


class ValidationPredictingModule(PredictingModule):
    def validation_step(self, batch, batch_idx):
        return {"predicted": self.net(batch[0]).argmax(1), "observed": batch[1]}


class ManualOptimizationModule(LoggingModule):
    """Steps two optimizers manually."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(super().training_step(batch, batch_idx))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(self.net[layer].parameters(), 0.1) for layer in (0, 3)]


class ModuleWithLoaders(LoggingModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(*create_blobs(96, 0)), 16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*create_blobs(40, 1)), 16)

    test_dataloader = val_dataloader


class SpecModule(L.LightningModule):
    def __init__(self, spec):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(spec.shape[0] * spec.shape[1], spec.outputs))

    def training_step(self, batch, batch_idx):
        x, y = batch
        return F.mse_loss(self.net(x), y)

    def validation_step(self, batch, batch_idx):
        return {"predicted": self.net(batch[0]), "observed": batch[1]}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class RandomValidationSplit(Blobs):
    """Splits with torch's global generator, so every seed validates on other examples."""

    def setup(self, stage):
        super().setup(stage)
        if stage == "fit":
            self.random_subsets = random_split(self.datasets[0], [70, 26])
        self.datasets[:2] = self.random_subsets


class RandomSplits(Blobs):
    def setup(self, stage):
        if stage == "fit":
            self.datasets = random_split(TensorDataset(*create_blobs(200, 0)), [100, 40, 60])


class LazyModule(LoggingModule):
    def __init__(self):
        super().__init__()
        self.net[0] = nn.LazyLinear(8)


class SetupBuiltModule(LoggingModule):
    """Has no layers until Lightning calls `setup`, which makes new ones for every stage."""

    def __init__(self):
        super().__init__()
        del self.net

    def setup(self, stage):
        self.net = LoggingModule().net


class ModuleWithCallbacks(LoggingModule):
    def configure_callbacks(self):
        return ModelCheckpoint(monitor="val/acc", mode="min", save_weights_only=True)
