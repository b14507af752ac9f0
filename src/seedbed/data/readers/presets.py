"""The public data sets: their default paths, and downloading missing files."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seedbed.data.readers.files import find_file, read_bytes, require_file
from seedbed.errors import UserError
from seedbed.utils.storage import get_cache_directory, lock_cache_entry, write_atomically

SAMPLES_DIRECTORY = Path(__file__).parent.parent / "samples"
TIMEOUT_SECONDS = 5  # without a response, after which the machine counts as offline


class Preset(NamedTuple):
    """The files of one public data set."""

    default_path: str  # the default path under the data directory: a directory, or the only file
    base_url: str
    files: dict[str, str]  # file name -> SHA-256 of the decompressed content, or of a tar archive as it is


_GITHUB = "https://raw.githubusercontent.com"
_CMAPSS = {
    "train_FD001": "963b5e22825b34d8b21c69e1aeb4af3e647050eb672ee8834ba4b5d91d2de0f8",
    "test_FD001": "3cda7109ce17bafb5443f2ac926cfcf88154b941b8c4cf95eb55d1ddd6f52851",
    "RUL_FD001": "a19c8ec94931949d0485bdc35118206e9c81c4547b422efb9cf86f4ceddbceca",
    "train_FD002": "dac6c4dbc4e7c1bdeb5747da3d313d05c395bb99801b44a002b26a2ba13d788f",
    "test_FD002": "de7b5bf7e998a985c378488480528b7c02cff1406a46740def362dda8d9b4e02",
    "RUL_FD002": "c851dd96a6ea6998d3c4a8f834d3c8013aa90e93a6ed950dc826ad0655b2906b",
    "train_FD003": "2abbe9968cc5e8eb091980f51b20f62bb4127336d3482cb52071d53bf23329e2",
    "test_FD003": "299babd63c8d987cef079c4a425429f33b3a34797d803bbe2ad48c29dbd0d790",
    "RUL_FD003": "df1e0566306b174a2de41c67a3e7a51877889598b78643fc3e5685259091b7cb",
    "train_FD004": "27ef6160b6a1dcb2613a88de9c239f763b223f02cdc41dc5cdedc5dc189b6218",
    "test_FD004": "1dc675fff0624bac10786927c6715b37d1297657137400d2b1a3138d777a3ba5",
    "RUL_FD004": "196b836b85a95ac7fdbbf29c5fdf1657382eafa445644d114ffaaf50dc2975e1",
}
PRESETS = {
    "fashion_full": Preset(
        "fashion-mnist",
        f"{_GITHUB}/zalandoresearch/fashion-mnist/master/data/fashion",
        {
            "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        },
    ),
    "m5": Preset(
        "m5/m5_weekly.csv",
        f"{_GITHUB}/DataHurdler/forecasting-env/d43283a28f401a6e4fe6338302545d4b6a8469c2/data/processed",
        {"m5_weekly.csv": "09d7d57a072b6ceca116b450994c8b922da2aee0b4789262bceeb27b711b47e0"},
    ),
    "demand": Preset(
        "store-item-demand/train.csv.gz",
        f"{_GITHUB}/DharitShah13/Kaggle-Store-Item-Demand-Forecasting-Challenge/"
        "027eef3e0d911c472eab81b1c65149d7be0fd4ac",
        {"train.csv": "038f25690a65149c94f86ddd3deceda20c037a5cfd754cafdfc539a72992f2ed"},
    ),
    "ett": Preset(
        "ett/ETTh1.csv.gz",
        f"{_GITHUB}/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small",
        {"ETTh1.csv": "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066"},
    ),
    "imdb": Preset(
        "imdb/aclImdb_v1.tar.gz",
        "https://ai.stanford.edu/~amaas/data/sentiment",
        {"aclImdb_v1.tar.gz": "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"},
    ),
} | {
    f"cmapss/{subset}": Preset(
        "cmapss",
        f"{_GITHUB}/oluies/tedsds/a5dabc4656bd979070fb64c58d74cabade1384e5/data",
        {f"{name}.txt.gz": sha256 for name, sha256 in _CMAPSS.items() if name.endswith(subset)},
    )
    for subset in ("FD001", "FD002", "FD003", "FD004")
}


def fetch_preset(name: str, path: Path) -> Path:
    """Download the preset `name` if `path` is its default path and files are missing. Return the path to read."""
    if name not in PRESETS:
        raise UserError(f"There is no public data set '{name}'. Choose from {', '.join(PRESETS)}.")
    preset, path = PRESETS[name], Path(path).expanduser()
    if not path.match(preset.default_path):
        return require_file(path)
    data_directory = directory = path.parent if len(preset.files) == 1 else path
    if _find_missing_files(preset, data_directory):
        if not os.access(next(p for p in (data_directory, *data_directory.parents) if p.exists()), os.W_OK):
            directory = get_cache_directory() / data_directory.name
        with lock_cache_entry(f"download-{data_directory.name}"):  # a second process waits, then finds the files
            _download_files(preset, directory, data_directory)
    return require_file(directory / path.name) if len(preset.files) == 1 else directory


def _find_missing_files(preset: Preset, directory: Path) -> list[str]:
    return [file for file in preset.files if not find_file(directory / file)]


def _download_files(preset: Preset, directory: Path, data_directory: Path) -> None:
    from pooch import HTTPDownloader

    for file in _find_missing_files(preset, directory):
        try:
            with write_atomically(directory / file) as temporary_path:
                downloader = HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS, chunk_size=2**16)
                downloader(f"{preset.base_url}/{file}", temporary_path, None)
                content = temporary_path.read_bytes() if file.endswith(".tar.gz") else read_bytes(temporary_path)
                if hashlib.sha256(content).hexdigest() != preset.files[file]:
                    raise UserError("wrong checksum")
        except (OSError, UserError) as error:  # the errors of requests are OSErrors
            with suppress(OSError):
                directory.rmdir()  # only if empty
            urls = "".join(f"\n  {preset.base_url}/{name}" for name in _find_missing_files(preset, data_directory))
            raise UserError(
                f"Could not download {file} ({_describe_error(error)}). "
                f"Put these files in {data_directory.absolute()}, plain or gzipped:{urls}"
            ) from error


def _describe_error(error: Exception) -> str:
    from requests import HTTPError, RequestException

    if isinstance(error, HTTPError):
        return str(error).split(" for url")[0]
    return "the connection failed or was interrupted" if isinstance(error, RequestException) else str(error)
