"""Sets up the Hydra job context in a worker: HydraConfig, hydra.job.env_set, chdir, logging and callbacks.

Composing and copying a config are slow. So jobs that differ only in assigned values share one composed config,
and a job's own config is built from it on demand.
"""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import env_override, run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from seedbed.training.job import Job, register_resolvers

# Any other top-level key may name a config group. Braces mark a dict, which is merged, or an interpolation.
ASSIGNMENT = re.compile(r"(seed|(?!hydra\.)\w+(\.\w+)+)=[^{]*")


@lru_cache(maxsize=1024)
def parse_override(override: str) -> Override:
    """Parse the command-line argument `override`. The result is shared, and must not be modified."""
    return OverridesParser.create().parse_override(override)


def get_override_key(override: str) -> str:
    """Return the key of `override`, without a `+` or `~` prefix."""
    return override.partition("=")[0].lstrip("+~")


def select_assignments(overrides: Sequence[str]) -> list[str]:
    """Return the `overrides` that only replace the value of a key, and so can be applied after composition."""
    # An override that adds, deletes or merges a node must keep its order relative to those that overlap with it.
    ordered_keys = [get_override_key(override) for override in overrides if override[0] in "+~" or "{" in override]
    return [
        override
        for override in overrides
        if ASSIGNMENT.fullmatch(override)
        and not any(override.startswith(key) or key.startswith(get_override_key(override)) for key in ordered_keys)
    ]


def apply_job_overrides(config: DictConfig, overrides: Sequence[str], index: int) -> None:
    """Turn the shared `config` into that of the job with `overrides` and the number `index`, in place."""
    for assignment in map(parse_override, select_assignments(overrides)):
        OmegaConf.update(config, assignment.key_or_group, assignment.value(), merge=True)
    job_node = config.hydra.job
    config.hydra.overrides.task = list(overrides)
    job_node.num = job_node.id = index
    # Without the seed, so that a config value that refers to it is equal among the seeds.
    unseeded = [parse_override(override) for override in overrides if not override.startswith("seed=")]
    job_node.override_dirname = get_overrides_dirname(unseeded, **job_node.config.override_dirname)


@contextmanager
def use_hydra_config(config: DictConfig) -> Iterator[None]:
    """Make HydraConfig and ${hydra:...} refer to a snapshot of `config.hydra`."""
    previous = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)
    OmegaConf.set_readonly(config.hydra, False)  # set_config freezes the original as well as its snapshot
    try:
        yield
    finally:
        HydraConfig.instance().cfg = previous


def is_isolation_required(job: Job) -> bool:
    """Return whether `job` modifies its process or has Hydra callbacks, and so cannot share a cohort."""
    hydra: Any = job.composed_config and job.composed_config.hydra
    return bool(hydra and (hydra.job.env_set or hydra.job.chdir or hydra.callbacks))


def build_job_config(job: Job) -> DictConfig:
    """Return a private copy of the full Hydra config of the sweep job `job`."""
    assert job.composed_config is not None
    setup_globals()  # a spawned worker has no resolvers yet
    register_resolvers()
    config = copy.deepcopy(job.composed_config)
    apply_job_overrides(config, job.overrides, job.index)
    config.hydra.runtime.output_dir = str(job.run_directory)
    if config.hydra.job.env_set:
        with use_hydra_config(config):  # Hydra would resolve the values without the job's keys, such as ${seed}
            OmegaConf.resolve(config.hydra.job.env_set)
    return config


@contextmanager
def enter_job_environment(job: Job) -> Iterator[None]:
    """Set the HydraConfig and the environment variables of `job`, without starting it."""
    if job.composed_config is None:
        yield
        return
    config = build_job_config(job)
    with use_hydra_config(config), env_override(config.hydra.job.env_set):
        yield


def run_as_hydra_job(job: Job, function: Callable[[], object]) -> None:
    """Call `function` in the full Hydra context of `job`, and raise any error that it raises."""
    hydra: Any = job.composed_config and job.composed_config.hydra
    if not (hydra and (is_isolation_required(job) or hydra.job_logging.get("handlers") or hydra.output_subdir)):
        with enter_job_environment(job):  # equivalent here, and `run_job` copies the config four times
            function()
        return
    config, errors = build_job_config(job), []

    def task_function(_: DictConfig) -> None:
        try:
            function()
        except Exception as error:  # Hydra passes it to the callbacks, and does not raise it
            errors.append(error)
            raise

    context = HydraContext(config_loader=None, callbacks=Callbacks(config))  # type: ignore[arg-type]
    run_job(task_function, config, "hydra.runtime.output_dir", None, context)
    if errors:
        raise errors[0]
