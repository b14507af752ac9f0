"""`hydra.main` with one composition instead of two: Hydra composes the whole config once only to read `hydra.mode`."""

from collections.abc import Callable
from typing import Any

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

CONFIG_NAME = "train"
SUPPORTED_OPTIONS = {"overrides", "multirun", "config_dir"}


class PreloadedConfigLoader(ConfigLoaderImpl):
    """Returns `preloaded`, if it is set, from the next call of `load_configuration`."""

    preloaded: DictConfig | None = None

    def load_configuration(self, *args: Any, **kwargs: Any) -> DictConfig:
        config, self.preloaded = self.preloaded, None
        return super().load_configuration(*args, **kwargs) if config is None else config


def run_hydra(config_path: str, task_function: Callable[[DictConfig], Any]) -> None:
    """Run `task_function` for `sys.argv`, with `config_path` as the primary config directory.

    Other options than `SUPPORTED_OPTIONS`, such as --help, and overrides that fail to compose go to `hydra.main`.
    """
    standard_main = hydra.main(config_path, CONFIG_NAME, version_base="1.3")(task_function)
    parser = get_args_parser()
    options = parser.parse_args()
    if {name for name, value in vars(options).items() if value != parser.get_default(name)} - SUPPORTED_OPTIONS:
        return standard_main()

    search_path = create_config_search_path(config_path)
    if options.config_dir:
        search_path.prepend("command-line", f"file://{options.config_dir}", SearchPathQuery(provider="schema"))
    loader = PreloadedConfigLoader(search_path)
    app = Hydra(CONFIG_NAME, loader)
    overrides = [*options.overrides, "hydra.mode=MULTIRUN"] if options.multirun else options.overrides
    try:
        config = loader.load_configuration(
            CONFIG_NAME, overrides, RunMode.MULTIRUN if options.multirun else RunMode.RUN
        )
    except HydraException:  # also for a swept key without -m, which is valid if an experiment sets hydra.mode
        return standard_main()

    loader.preloaded = config
    GlobalHydra.instance().initialize(app)
    try:
        run = app.multirun if config.hydra.mode == RunMode.MULTIRUN else app.run
        run(CONFIG_NAME, task_function, overrides)
    finally:
        GlobalHydra.instance().clear()
