PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With no bytecode cache, each pytest process that a test starts would rewrite every plugin's asserts again.
TEST_ENV := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
QUICK_TESTS := tests/cli/test_schema.py tests/contract tests/data tests/engine tests/search tests/tables tests/text \
	tests/plugin tests/images tests/signals tests/models/test_agreement.py tests/models/test_boosters.py

.PHONY: install demo test test-lowest lint benchmark

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python example_project/demo.py

test: install
	$(TEST_ENV) $(BIN)/python -m pytest -n 2

# Each `>=` in pyproject.toml becomes `==`. Of the rest, those that would not work beside these are held back too.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/python -m pip install --quiet --requirement .venv-lowest/pins.txt \
		--editable '.[audio,onnx,parquet,sklearn,xdist]' datasets jsonschema skl2onnx statsmodels 'pyarrow<18' 'scikit-learn<1.6'
	touch $@

test-lowest: .venv-lowest/installed
	$(TEST_ENV) .venv-lowest/bin/python -m pytest -n 2 $(QUICK_TESTS) \
		-k 'not collection_is_light'  # that Hypothesis imports pydantic by itself

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Giskard pins old libraries, so it gets an environment of its own.
.venv-giskard/installed:
	$(PYTHON) -m venv .venv-giskard
	.venv-giskard/bin/python -m pip install --quiet torch==2.13.0 giskard==2.19.2 importlib_metadata 'transformers<5' 'pandas<3'
	touch $@

.venv-lm-eval/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lm-eval
	.venv-lm-eval/bin/python -m pip install --quiet torch==2.13.0 lm-eval==0.4.13 accelerate --editable '.[huggingface]'
	touch $@

benchmark: install .venv-giskard/installed .venv-lm-eval/installed
	$(BIN)/python tests/benchmarks/speed.py .venv-giskard/bin/python $(SECTIONS)
	$(if $(SECTIONS),,.venv-lm-eval/bin/python tests/benchmarks/choices.py)
