# Each target makes its own environment in .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint

lab: .venv/.lab
	$(BIN)/jupyter lab notebooks/01_first_kernel.ipynb

test: .venv/.dev
	$(BIN)/python -m pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
