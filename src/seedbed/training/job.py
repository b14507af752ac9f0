"""A job: one run's resolved and validated config, and its run directory."""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig, OmegaConf

from seedbed.errors import UserError
from seedbed.utils.config_tree import flatten_config, list_targets
from seedbed.utils.hashing import compute_hash
from seedbed.utils.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    check_value,
)

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "data" / "samples"
CONFIG_GROUPS = ("data", "model", "task", "loss", "metric", "optimizer", "scheduler", "trainer", "callbacks", "logger")
# The keys of conf/train.yaml, and arguments that torch and Lightning do not validate.
# The arguments of seedbed's classes are validated from their annotations.
KEY_TYPES = {
    "seed": NonNegativeInt,
    "max_seeds": PositiveInt | None,
    "baselines": StrictBool,
    "refit": StrictBool | Literal["all"],
    "test": StrictBool,
    "ckpt_path": str | None,
    "trust_code": StrictBool,
    "scheduler.interval": Literal["step", "epoch"] | None,
    "probes.order": StrictBool,
    "probes.importance": StrictBool,
    "probes.figures": StrictBool,
    "optimizer.lr": PositiveFloat,
    "optimizer.weight_decay": NonNegativeFloat,
    "scheduler.step_size": PositiveInt,
    "trainer.max_epochs": PositiveInt | Literal[-1] | None,
    "trainer.gradient_clip_val": NonNegativeFloat | None,
    "trainer.accumulate_grad_batches": PositiveInt,
    "trainer.max_time": str | dict | None,
    "callbacks.early_stopping.patience": NonNegativeInt,
}
REQUIRED_KEYS = ("seed", "max_seeds", "baselines", "refit", "test", "ckpt_path", "probes", "task", "metric", "trainer")
NON_SETTING_KEYS = ("seed", "max_seeds", "paths", "logger", "ckpt_path", "trust_code", "baselines", "probes", "test")
MAX_DIRECTORY_NAME_BYTES = 64
RUN_DIRECTORY_INTERPOLATION = "${hydra:runtime.output_dir}"
PER_JOB_INTERPOLATION = re.compile(r"\$\{(seed\}|now:|hydra:(job\.(num|id)|sweep\.|run\.))")


@dataclass(frozen=True)
class Job:
    """One run to train."""

    config: dict[str, Any]  # resolved, without the hydra node
    run_directory: Path
    overrides: list[str]
    choices: dict[str, str]  # the selected option of each config group
    # The unresolved text of each interpolated value, and the variables of hydra.job.env_set.
    unresolved: dict[str, str] = field(default_factory=dict)
    # In a sweep: the config from which a worker sets up the Hydra job context. Other jobs share it.
    composed_config: DictConfig | None = field(default=None, repr=False, compare=False)
    index: int = 0  # hydra.job.num
    devices: list[int] | None = None  # the GPU index that a launcher has assigned

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The flattened config keys that affect training. Runs with equal settings are repetitions of each other."""
        settings = dict(
            flatten_config(replace_directory(self.config, str(self.run_directory), RUN_DIRECTORY_INTERPOLATION))
        )
        for key, text in self.unresolved.items():
            if PER_JOB_INTERPOLATION.search(text) or key.startswith("hydra."):
                settings[key] = text
        return {key: value for key, value in settings.items() if key.split(".")[0] not in NON_SETTING_KEYS}

    @property
    def name(self) -> str:
        """The overrides, for use in messages."""
        return " ".join(self.overrides) or "the run"

    def get_overrides(self, key: str) -> list[str]:
        """Return the command-line overrides that set `key` or a key below it."""
        return [override for override in self.overrides if re.match(rf"[+~]*{re.escape(key)}[.=]", override)]

    def has_reference_to(self, key: str) -> bool:
        """Return whether a config value interpolates `key`, as in ${key} or ${key.inner}."""
        return any(re.search(rf"[{{:,]\s*\.*{re.escape(key)}[.}},\[]", text) for text in self.unresolved.values())

    def with_run_directory(self, run_directory: Path) -> "Job":
        """Return a copy in `run_directory`, with the paths in its config updated."""
        return replace(
            self,
            run_directory=run_directory,
            config=replace_directory(self.config, str(self.run_directory), str(run_directory)),
        )


def get_config_value(config: DictConfig, key: Any, resolve: bool) -> Any:
    """Return `config[key]` as a plain value, with interpolations resolved if `resolve`.

    Converting one key at a time avoids the large hydra node.
    """
    if OmegaConf.is_missing(config, key):
        return "???"
    if OmegaConf.is_interpolation(config, key) and not resolve:
        container: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, [key]))
        return container[key]
    value = config[key]
    return OmegaConf.to_container(value, resolve=resolve) if OmegaConf.is_config(value) else value


def to_unresolved_dict(config: DictConfig) -> dict[str, Any]:
    """Return `config` as an unresolved dict, without the hydra node, and without `paths` unless it is referenced."""
    unresolved_config = {str(key): get_config_value(config, key, resolve=False) for key in config if key != "hydra"}
    paths = unresolved_config.pop("paths", None)
    return unresolved_config | {"paths": paths} if "${paths" in str(unresolved_config) else unresolved_config


def create_job(config: DictConfig, hydra: DictConfig, run_directory: Path) -> Job:
    """Resolve and validate `config`, whose hydra node is `hydra`, as a job in `run_directory`."""
    unresolved_config = to_unresolved_dict(config)
    unresolved = {key: str(value) for key, value in flatten_config(unresolved_config) if "${" in str(value)}
    environment: Any = OmegaConf.to_container(hydra.job.env_set)
    for name in environment.keys() - set(hydra.job.env_copy):
        unresolved[f"hydra.job.env_set.{name}"] = str(environment[name])

    choices = {key: name for key, name in hydra.runtime.choices.items() if name and key.isidentifier()}
    for group in ("logger", "study", "hparams_search"):
        choices.pop(group, None)
    import_resolvers(unresolved_config, unresolved)
    resolved = {key: get_config_value(config, key, resolve=True) for key in unresolved_config}
    job = Job(resolved, run_directory.absolute(), list(hydra.overrides.task), choices, unresolved)
    validate_job(job)
    return job


def import_resolvers(config: dict, interpolations: dict[str, str]) -> None:
    """Import the `_target_` modules of `config` if `interpolations` use a resolver that is not registered yet."""
    for key, text in interpolations.items():
        for name in re.findall(r"(?<!\\)\$\{\s*([\w.-]+)\s*:", text):
            if name == "hydra" or OmegaConf.has_resolver(name):
                continue
            from seedbed.training.instantiate import import_target  # deferred, since it imports Lightning

            for target in list_targets(config):
                if "${" not in target:
                    import_target(target)
            if not OmegaConf.has_resolver(name):
                raise UserError(
                    f"{key}={text} uses the resolver {name}, which is not registered. Call "
                    "OmegaConf.register_new_resolver at the top level of a module that a _target_ names."
                )


def replace_directory(config: dict, old: str, new: str) -> dict:
    """Return `config` with the path `old` replaced by `new` in all strings."""
    old, new = json.dumps(old)[1:-1], json.dumps(new)[1:-1]
    text = json.dumps(config, default=str)
    return json.loads(text.replace(old, new)) if old in text else config


def validate_job(job: Job) -> None:
    """Raise a UserError if the config of `job` has a missing, invalid or unused key."""
    flat_config = dict(flatten_config(job.config))
    if missing_keys := [key for key in REQUIRED_KEYS if key not in job.config]:
        raise UserError(
            f"The config lacks {', '.join(missing_keys)}. A train.yaml in --config-dir replaces seedbed's: "
            "rename it, or start it from a copy of seedbed's conf/train.yaml."
        )
    if missing_values := [key for key, value in flat_config.items() if value == "???"]:
        raise UserError(f"This needs {' and '.join(f'{key}=...' for key in missing_values)} on the command line.")
    for key, value in flat_config.items():
        group = key.split(".")[0]
        if key in KEY_TYPES:
            check_value(key, value, KEY_TYPES[key])
        elif group not in CONFIG_GROUPS and (group == "probes" or not job.has_reference_to(group)):
            raise UserError(f"Unused config key {key}. Remove it, or interpolate it as ${{{key}}} where it is needed.")
    if job.get_overrides("paths") and "paths" not in job.config:
        raise UserError(f"Unused override {job.get_overrides('paths')[0]}. seedbed's DataModules take data.path.")
    for group in ("task", "metric", "scheduler", "data"):
        node = job.config.get(group) or {}
        unused_keys = [key for key, value in node.items() if key != "_target_" and (key, value) != ("interval", None)]
        if unused_keys and not node.get("_target_"):
            raise UserError(
                f"Unused config key {group}.{unused_keys[0]}: {group}._target_ is not set. Choose a {group}."
            )


def format_job_directory(overrides: Sequence[str]) -> str:
    """Return a sweep job's relative directory. It depends only on `overrides`, so adding jobs renames none."""
    seed = [override for override in overrides if override.lstrip("+").startswith("seed=")]
    other_overrides = [
        override for override in overrides if override not in seed and not override.startswith("max_seeds=")
    ]
    # A long name is truncated for Windows' path limit, so the keys that are most often swept come first.
    other_overrides.sort(key=lambda override: (override.lstrip("+").startswith("data."), override))
    label = ",".join(other_overrides) or "default"
    name = re.sub(r"[^\w=,.+\[\]-]", "_", re.sub(r"=[^,=]*/", "=", label))  # keeps only a path's base name
    if name != label or len(name.encode()) > MAX_DIRECTORY_NAME_BYTES:
        name = f"{name.encode()[: MAX_DIRECTORY_NAME_BYTES - 9].decode(errors='ignore')}-{compute_hash(label)[:8]}"
    return "/".join([name, *seed[-1:]])


def register_resolvers() -> None:
    """Register the OmegaConf resolvers that conf/ uses."""
    OmegaConf.register_new_resolver("samples", lambda: str(SAMPLES_DIRECTORY), replace=True)
    OmegaConf.register_new_resolver("job_folder", format_job_directory, replace=True)
    OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(2), replace=True, use_cache=True)
