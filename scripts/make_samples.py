"""Rebuild the data that ships with the package. The same inputs give the same bytes.

apt-get install dataset-fashion-mnist
pip download --no-deps ISLP==0.6.0
python scripts/make_samples.py islp-0.6.0-py3-none-any.whl
"""

import argparse
import email
import gzip
import inspect
import struct
import textwrap
import zipfile
from pathlib import Path

import numpy as np

from seedbed.data.readers.idx import read_idx
from seedbed.data.readers.presets import SAMPLES_DIRECTORY

FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_COPYRIGHT = Path("/usr/share/doc/dataset-fashion-mnist/copyright")
PER_CLASS = {"train": 900, "t10k": 100}


def write_idx(path: Path, array: np.ndarray) -> None:
    """Write the uint8 `array` to `path` as a gzipped IDX file, reproducibly."""
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    with path.open("wb") as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as zipped:
        zipped.write(header + array.tobytes())


def write_fashion_sample(directory: Path) -> None:
    """Write a class-balanced subset of Fashion-MNIST and its licence to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.RandomState(0)  # NumPy never changes this generator's stream
    for split, count in PER_CLASS.items():
        images, labels = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        classes = read_idx(FASHION / labels)
        indices = [rng.choice(np.flatnonzero(classes == label), count, replace=False) for label in range(10)]
        for name in (images, labels):
            write_idx(directory / name, read_idx(FASHION / name)[np.sort(np.concatenate(indices))])
    license_text = textwrap.dedent(FASHION_COPYRIGHT.read_text().split("\nLicense: Expat\n")[-1])
    (directory / "LICENSE").write_text(
        "A subset of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), under the MIT licence.\n\n"
        "Copyright 2017 Zalando SE\n\n" + license_text.replace("\n.\n", "\n\n")
    )


def write_nyse_sample(directory: Path, wheel: Path) -> None:
    """Copy NYSE.csv and its licence from the ISLP `wheel` to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel) as archive:
        (directory / "NYSE.csv").write_bytes(archive.read("ISLP/data/NYSE.csv"))
        metadata = next(name for name in archive.namelist() if name.endswith("/METADATA"))
        license_text = inspect.cleandoc(email.message_from_bytes(archive.read(metadata))["License"])
    (directory / "LICENSE").write_text(
        "NYSE.csv (LeBaron and Weigend, 1998) comes unchanged from the ISLP package of Trevor Hastie,\n"
        "Gareth James, Jonathan Taylor, Rob Tibshirani and Daniela Witten, under this licence:\n\n"
        + "".join(f"{line.rstrip()}\n" for line in license_text.splitlines())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=Path, help="the ISLP wheel")
    parser.add_argument("--out", type=Path, default=SAMPLES_DIRECTORY)
    arguments = parser.parse_args()
    write_fashion_sample(arguments.out / "fashion")
    write_nyse_sample(arguments.out / "nyse", arguments.wheel)
