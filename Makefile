PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Fewer folds and epochs, so that two cores finish in about two minutes. ARGS override them.
BENCH := --folds 5 --epochs 10

# Test files run side by side, each on one thread unless a test asks for more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: bench test test-integration test-all test-wheel test-oldest test-scatter lint speed docs

bench: $(VENV)/.base
	@$(BIN)/pyg-setpool bench $(BENCH) $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m "not slow and not integration" $(ARGS)

test-integration: $(VENV)/.dev
	$(PYTEST) -m "integration and not slow" $(ARGS)

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

TORCH ?= torch==2.13.0

# A wheel, with the base dependencies alone, in a new environment outside the checkout. It must hold
# the whole package, and its command must train both sort pools on the Numba kernel, and draw
# the report.
test-wheel:
	set -e; unset PYTHONPATH; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(PYTHON) -m venv "$$away/env"; cd "$$away"; \
	env/bin/pip wheel --quiet --no-deps "$(CURDIR)"; \
	env/bin/pip install --quiet --no-compile "$(TORCH)" *.whl; \
	diff -r -x __pycache__ "$(CURDIR)/pyg_setpool" env/lib/python*/site-packages/pyg_setpool; \
	env/bin/pyg-setpool --version; \
	env/bin/pyg-setpool bench --pool fspool,pswe --hidden 16 --epochs 1 --folds 2 --out run --json >rows.json; \
	env/bin/python -c "import json; used = [row['backend'] for row in json.load(open('rows.json'))]; \
	assert used == ['numba', 'numba'], used"; \
	env/bin/pyg-setpool report run >/dev/null; \
	ls run/report/differences-*.png run/report/curves-*.png run/report/time-*.png

# The suite with each base dependency at its lower bound. For the oldest Python: PYTHON=python3.10.
# With the newest click, the oldest typer omits the help of arguments.
OLDEST = $(shell sed -n '/^dependencies/,/^]/s/.*"\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)
OLDEST_VENV ?= $(VENV)/oldest
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install $(OLDEST) --editable ".[dev]"
	$(OLDEST_VENV)/bin/pip install --no-deps click==8.2.1
	$(MAKE) test test-integration VENV=$(OLDEST_VENV) --assume-old=$(OLDEST_VENV)/.dev

# The contract suite with torch-scatter, which is compiled against the torch installed before it.
# Without the import, a build that does not load would pass: PyG falls back to plain torch.
SCATTER_VENV ?= $(VENV)/scatter
test-scatter:
	$(PYTHON) -m venv --clear $(SCATTER_VENV)
	$(SCATTER_VENV)/bin/pip install "$(TORCH)" setuptools wheel hatchling editables pytest
	FORCE_ONLY_CPU=1 $(SCATTER_VENV)/bin/pip install --no-build-isolation --no-cache-dir --editable ".[scatter]"
	$(SCATTER_VENV)/bin/python -c "import torch_scatter, torch_geometric.typing as t; assert t.WITH_TORCH_SCATTER"
	$(SCATTER_VENV)/bin/pytest -m "not slow" tests/contract $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: $(VENV)/.base
	@$(BIN)/python -m benchmarks.speed $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# The set-up talks on standard error, which keeps `make bench ARGS=--json` clean.
$(BIN)/pip:
	@$(PYTHON) -m venv $(VENV) >&2

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	@$(BIN)/pip install --editable . >&2
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	@$(BIN)/pip install --editable ".[dev]" >&2
	@touch $@ $(VENV)/.base
