PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-lowest lint benchmarks reproduce

demo: .venv/test
	$(BIN)/python train.py +experiment=gg_near

test: .venv/test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m "not slow"

test-slow: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m slow

test-lowest: .venv-lowest/test
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n 2 -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/dev
	$(PIP) --no-deps --requirement benchmarks/peers.txt
	status=0; for name in galaxies quasars pdf simulation tuning measurements nz classes scale; do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

reproduce: .venv/test
	$(BIN)/python benchmarks/reproduce.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each file marks an extra as installed.
.venv/test .venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$(@F)]"
	touch $@

.venv-lowest/bin/python:
	$(PYTHON) -m venv .venv-lowest

# Every dependency at the lowest version that pyproject.toml allows.
.venv-lowest/test: pyproject.toml | .venv-lowest/bin/python
	$(PYTHON) scripts/lowest_versions.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/constraints.txt --editable ".[test]"
	touch $@
