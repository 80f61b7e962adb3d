PYTHON ?= python3
VENV ?= .venv
# The release that the figures in docs/ were measured with.
TORCH ?= torch==2.13.0
# The releases in which the findings in corpus/ were seen.
GRAPH_RUNTIMES ?= onnxruntime==1.32.0 onnx==1.24.0 onnxscript==0.7.2 openvino==2026.5.1
FRAMEWORKS ?= paddlepaddle==3.3.1 mindspore==2.10.0
TRITON ?= triton==3.9.0
KERNEL_LIBRARIES ?= liger-kernel==0.8.5 flag-gems==5.0.2
BIN := $(VENV)/bin
OLDEST := .venv-oldest

.PHONY: demo docs test test-graphs test-frameworks test-kernels test-audit test-fused test-browser test-scale test-verdicts
.PHONY: test-kinds test-unattended lint smoke test-oldest
.PHONY: bench bench-long bench-alarms bench-blind bench-recall bench-verdicts bench-runtimes bench-models
.PHONY: bench-kernels bench-audit

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

$(VENV)/.graphs: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" $(GRAPH_RUNTIMES) --editable ".[onnxruntime,openvino]"
	touch $@

$(VENV)/.frameworks: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" $(FRAMEWORKS) --editable ".[paddle,mindspore]"
	touch $@

# The libraries' own requirements would replace torch and NumPy.
$(VENV)/.kernels: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" $(TRITON) --editable ".[flaggems]"
	$(BIN)/python -m pip install --quiet --no-deps $(KERNEL_LIBRARIES)
	touch $@

$(VENV)/.browser: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[browser]"
	touch $@

$(VENV)/.cluster: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[cluster]"
	touch $@

demo: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" bash docs/demo.sh

docs: $(VENV)/.installed
	$(BIN)/python docs/scripts/flags.py
	$(BIN)/python docs/scripts/findings.py

# The tests start many processes, which must not each compile the source again.
test: $(VENV)/.installed
	$(BIN)/python -m compileall -q npufuzz strategies
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Inductor needs g++.
test-graphs: $(VENV)/.graphs
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/runtimes/test_graph_*.py

test-frameworks: $(VENV)/.frameworks
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/runtimes/test_frameworks.py

test-kernels: $(VENV)/.kernels
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/kernels

test-audit: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/audit

test-fused: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/fused

test-kinds: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/kinds

test-unattended: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/unattended

# Needs chromium on the PATH.
test-browser: $(VENV)/.browser
	$(BIN)/python -m pytest tests/browser

test-scale: $(VENV)/.cluster
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/scale

test-verdicts: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/verdicts

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

smoke: $(VENV)/.installed
	$(BIN)/npufuzz smoke --target sim

bench: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/speed.py

# Dask brings psutil.
bench-long: $(VENV)/.cluster
	$(BIN)/python tests/benchmarks/long_runs.py

bench-alarms: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/figures.py
	$(BIN)/python tests/benchmarks/oracle.py

bench-blind: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/blind_recall.py
	$(BIN)/python tests/benchmarks/blind_opinfo.py

bench-recall: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/recall.py

bench-verdicts: $(VENV)/.installed
	$(BIN)/python tests/benchmarks/acceptance.py

bench-runtimes: $(VENV)/.graphs $(VENV)/.frameworks
	$(BIN)/python tests/benchmarks/runtimes.py

# Downloads old releases of Liger.
bench-kernels: $(VENV)/.kernels
	$(BIN)/python tests/benchmarks/kernel_verdicts.py
	$(BIN)/python tests/benchmarks/fixed_bugs.py

# Downloads two pretrained models.
bench-models: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" transformers
	$(BIN)/python tests/benchmarks/models.py

bench-audit: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "$(TORCH)" transformers psutil
	$(BIN)/python tests/benchmarks/audit_faults.py
	$(BIN)/python tests/benchmarks/audit_costs.py

# The oldest Python, torch and NumPy that we support. Needs micromamba.
$(OLDEST)/.installed: pyproject.toml
	micromamba create --yes --quiet --prefix "$(abspath $(OLDEST))" --channel conda-forge \
		python=3.10 "pytorch=2.7.*=cpu*" numpy=1.26 pip
	$(OLDEST)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -n 2 --dist worksteal
