"""The declared requirements exclude releases that are known to fail. CI resolves them against the package index."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def get_specifier(lines, package):
    requirements = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
    return next(requirement.specifier for requirement in requirements if requirement.name == package)


@pytest.mark.parametrize(
    "extra, package, failing_version",
    [
        ("timm", "timm", "1.0.15"),  # has no local-dir: source
        ("timm", "timm", "1.0.20"),  # cannot download with huggingface_hub 2
        ("onnx", "onnxscript", "0.5.7"),  # has no _framework_apis.torch_2_11, which torch.onnx imports
        ("onnx", "onnxscript", "0.7.0"),  # exports token models with a Slice node that onnxruntime rejects
    ],
)
def test_extra_excludes_failing_version(extra, package, failing_version):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert failing_version not in get_specifier(extras[extra], package)


def test_constraints_allow_pyarrow_version_that_mlflow_accepts():
    assert "26.0.1" in get_specifier((ROOT / "constraints.txt").read_text().splitlines(), "pyarrow")
