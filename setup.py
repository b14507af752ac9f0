"""Lists the packages. pyproject.toml can find those under src/, but cannot add conf/ to them."""

from setuptools import find_namespace_packages, setup

setup(packages=[*find_namespace_packages("src", exclude=["*.egg-info"]), "seedbed.conf"])
