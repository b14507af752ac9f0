PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint test-lowest gpu

train: .venv/.installed
	$(BIN)/python train.py model=cnn data=fashion

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# The tests again, with the oldest release of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear .venv/lowest
	$(PYTHON) .github/lowest_versions.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/python -m pip install --quiet -c .venv/lowest/constraints.txt -e '.[dev]'
	.venv/lowest/bin/python -m pytest -n 2

# On a machine with a GPU: the tests on each device, then the table of speeds.
gpu: .venv/.installed-dev
	$(BIN)/python -m pytest tests/sweep/test_devices.py
	$(BIN)/python benchmarks/speed.py --table gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed
