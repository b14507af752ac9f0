"""A torch Dataset of variable-length recordings on disk. Run this file to generate them."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

PITCHES = ("low", "high")


class Tones(Dataset):
    """The .npy files in `folder`. Each holds one recording (time, 1), and its name starts with the class."""

    def __init__(self, folder):
        self.files = sorted(Path(folder).glob("*.npy"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path = self.files[index]
        return torch.from_numpy(np.load(path)), PITCHES.index(path.name.split("-")[0])


def pad(items):
    """Collate `items` to (batch, time, 1). Pad on the left, because sequence models read the last step."""
    recordings, labels = zip(*items, strict=True)
    return pad_sequence(recordings, batch_first=True, padding_side="left"), torch.tensor(labels)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    Path("recordings").mkdir(exist_ok=True)
    for index in range(400):
        label, length = index % 2, generator.integers(15, 30)
        wave = np.sin((0.5 + label) * np.arange(length) + generator.uniform(0, 6))
        signal = wave + generator.normal(0, 0.3, length)
        np.save(f"recordings/{PITCHES[label]}-{index}.npy", signal[:, None].astype(np.float32))
