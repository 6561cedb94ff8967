PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint benchmark

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python example_project/demo.py

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Giskard pins old libraries, so it gets an environment of its own.
.venv-giskard/installed:
	$(PYTHON) -m venv .venv-giskard
	.venv-giskard/bin/python -m pip install --quiet torch==2.13.0 giskard==2.19.2 importlib_metadata 'transformers<5'
	touch $@

benchmark: install .venv-giskard/installed
	$(BIN)/python tests/benchmarks/speed.py .venv-giskard/bin/python $(SECTIONS)
