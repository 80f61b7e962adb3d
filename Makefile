PYTHON ?= python3
VENV ?= .venv
# The release that the figures in docs/ were measured with.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
OLDEST := .venv-oldest

.PHONY: demo test lint smoke bench bench-recall test-oldest

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

demo: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" bash docs/demo.sh

test: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

smoke: $(VENV)/.installed
	$(BIN)/npufuzz smoke --target sim

bench: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/figures.py
	$(BIN)/python tests/benchmarks/oracle.py

bench-recall: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/recall.py
	$(BIN)/python tests/benchmarks/opinfo.py

# The oldest Python, torch and NumPy that we support. Needs micromamba.
$(OLDEST)/.installed: pyproject.toml
	micromamba create --yes --quiet --prefix "$(abspath $(OLDEST))" --channel conda-forge \
		python=3.10 "pytorch=2.7.*=cpu*" numpy=1.26 pip
	$(OLDEST)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -n 2 --dist worksteal
