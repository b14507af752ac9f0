"""Turns command-line overrides into jobs."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra import initialize_config_module
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seedbed.sweep.hydra_job import (
    apply_job_overrides,
    get_override_key,
    parse_override,
    select_assignments,
    use_hydra_config,
)
from seedbed.sweep.search_path import check_shadowed_files
from seedbed.training.job import Job, create_job, register_resolvers, to_unresolved_dict


def compose_sweep(overrides: Sequence[str], sweep_directory: Path = Path()) -> list[Job]:
    """Return the jobs that `train.py -m` would run in `sweep_directory` for `overrides`. For scripts and tests."""
    register_resolvers()
    with initialize_config_module("seedbed.conf", version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        master = loader.load_configuration("train", list(overrides), RunMode.MULTIRUN)
        sweeper_overrides = [f"{key}={values}" for key, values in (master.hydra.sweeper.params or {}).items()]
        parsed = OverridesParser.create(loader).parse_overrides([*sweeper_overrides, *overrides])
        return compose_jobs(loader, master, BasicSweeper.split_arguments(parsed, None)[0], sweep_directory)


def compose_jobs(
    loader: ConfigLoader,
    master: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    sweep_directory: Path,
    first_index: int = 0,
) -> list[Job]:
    """Return a job of the sweep config `master` for each of `job_overrides`, numbered from `first_index`.

    Jobs that differ only in assigned values, such as the seed or a learning rate, share one composition.
    """
    shared_configs: dict[tuple, DictConfig] = {}
    jobs = []
    for index, overrides in enumerate(job_overrides, first_index):
        if (structure := get_structure(overrides)) not in shared_configs:
            config = shared_configs[structure] = compose_config(loader, master, overrides)
            check_shadowed_files(config.hydra.runtime)
            config.hydra.sweep.dir = str(sweep_directory.absolute())  # a worker must not resolve ${now:...} again
        config = shared_configs[structure]
        OmegaConf.copy_cache(master, config)  # discards the resolver results of the previous job
        apply_job_overrides(config, overrides, index)
        jobs.append(replace(create_sweep_job(config, sweep_directory), composed_config=config, index=index))
    return jobs


def get_structure(overrides: Sequence[str]) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return what determines the structure of a config: the other `overrides`, and the keys of the assignments."""
    assignments = select_assignments(overrides)
    others = tuple(override for override in overrides if override not in assignments)
    return others, frozenset(map(get_override_key, assignments))


def compose_config(loader: ConfigLoader, master: DictConfig, overrides: Sequence[str]) -> DictConfig:
    """Return the config for `overrides`. It is a copy of `master` if they differ only in assigned values."""
    arguments: Any = OmegaConf.to_container(master.hydra.overrides.task)
    applied = [argument for argument in arguments if not parse_override(argument).is_sweep_override()]
    (master_others, master_keys), (others, keys) = get_structure(applied), get_structure(overrides)
    if master_others == others and master_keys <= keys:
        with suppress(OmegaConfBaseException):  # Hydra reports the invalid override below
            config = copy.deepcopy(master)
            OmegaConf.set_readonly(config.hydra, False)
            apply_job_overrides(config, overrides, 0)
            return config
    return loader.load_sweep_config(master, list(overrides))


def create_sweep_job(config: DictConfig, sweep_directory: Path) -> Job:
    """Create the job of `config` below `sweep_directory`. HydraConfig, which is slow to set, is set only if needed."""
    hydra = config.hydra
    if not hydra.job.env_set and "${hydra:" not in str([to_unresolved_dict(config), hydra.sweep]):
        return create_job(config, hydra, sweep_directory / str(hydra.sweep.subdir))
    with use_hydra_config(config):
        run_directory = (sweep_directory / str(hydra.sweep.subdir)).absolute()
    hydra.runtime.output_dir = str(run_directory)
    with use_hydra_config(config), env_override(hydra.job.env_set):
        return create_job(config, hydra, run_directory)
