"""import-linter holds the order of the packages. This holds the modules inside them."""

import linecache
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[2] / "src"


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("seedbed", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names the modules
    assert order.index("seedbed.errors") < order.index("seedbed.run") < order.index("seedbed.cli.train")


def test_command_starts_without_torch_and_a_run_without_scikit_learn():
    """--help and config errors must be quick, and only the baselines' process should pay for scikit-learn."""
    graph = grimp.build_graph("seedbed", include_external_packages=True, cache_dir=None)
    for module in [module for module in graph.modules if module.startswith("seedbed")]:
        for imported in graph.find_modules_directly_imported_by(module):
            details = graph.get_import_details(importer=module, imported=imported)
            if all(is_indented(module, detail["line_number"]) for detail in details):
                graph.remove_import(importer=module, imported=imported)
    assert graph.find_shortest_chain("seedbed.cli.train", "torch") is None
    for module in ("seedbed.run", "seedbed.data.images", "seedbed.data.arrays", "seedbed.data.timeseries"):
        assert graph.find_shortest_chain(module, "sklearn") is None


def is_indented(module, line_number):
    """Return whether an import is deferred, by a function or by TYPE_CHECKING."""
    path = SOURCE.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return linecache.getline(str(path), line_number).startswith(" ")
