PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/uv pip install --quiet

# Two test processes share the cores, so their idle threads must sleep instead of spinning.
PYTEST = OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest --numprocesses 2 --dist worksteal
SELECTION = -m 'not extended'

# Most installed modules are never imported. The rest are compiled once, for the hundreds of processes that tests start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo gpu-check test test-all test-quick test-main test-pyg lint

demo: .venv/installed
	$(BIN)/python -m pipeline.spectra --graph demo --k 500
	$(BIN)/python -m specformer.train demo

# It installs nothing, so that it also runs with a GPU machine's own Python: make gpu-check PYTHON=python3.12
gpu-check:
	$(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

# The other checks use the processor while the main tests wait for their servers.
test: .venv/installed-test
	$(MAKE) --no-print-directory --jobs 2 test-main lint test-pyg

test-quick: .venv/installed-test
	$(PYTEST) -m 'not slow and not extended'

test-all:
	$(MAKE) --no-print-directory test SELECTION=

test-main: .venv/installed-test
	$(PYTEST) $(SELECTION)

test-pyg: .venv/pyg/installed
	.venv/pyg/bin/pytest --quiet -p no:cacheprovider $(SELECTION) tests/integration/test_pyg.py pipeline/pyg.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

.venv/installed: pyproject.toml
	@$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -c 'import sys; sys.version_info >= (3, 15) or sys.exit( \
		"Python 3.15 is required. Delete .venv if it exists, and run: make PYTHON=python3.15")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(INSTALL) --python .venv --editable '.[test]'
	touch $@

# PyG needs an older PyTorch than the rest of the project is tested on, so its tests get their own environment.
.venv/pyg/installed: .venv/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/pyg
	$(INSTALL) --python .venv/pyg --editable '.[pyg]' pytest hypothesis
	touch $@
