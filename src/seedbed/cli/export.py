"""`seedbed export`: write a run's model as an ONNX file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from seedbed.utils.console import console
from seedbed.utils.startup import optimize_imports


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of this command to `parser`."""
    parser.add_argument("model", type=Path, metavar="RUN_OR_CKPT")
    parser.add_argument("--out", type=Path, default=Path("model.onnx"), help="default: model.onnx")
    parser.add_argument("--check", nargs="+", type=Path, metavar="INPUT", help="compare with predict on these inputs")
    parser.add_argument("--trust-code", action="store_true", help="import the code that an unsigned checkpoint names")


def run_command(options: Namespace) -> None:
    """Export a run's model as `options` specify, and print its inputs."""
    with optimize_imports():  # deferred, since importing torch takes seconds
        from seedbed.export import Exporter

    exporter = Exporter(options.model, options.trust_code)
    difference = exporter.write(options.out, options.check)
    console.print(f"Wrote {options.out}. Its inputs are:")
    transform = exporter.transform
    for name, shape in transform.shapes.items():
        sizes = ", ".join(["batch", *("any" if size is None else str(size) for size in shape)])
        console.print(
            f"  {name} ({sizes}), {str(transform.dtypes[name]).removeprefix('torch.')}: {transform.descriptions[name]}"
        )
    compared = " and with ".join(exporter.checked_inputs)
    console.print(f"onnxruntime agrees with {compared} (relative difference {difference:.0e}).")
