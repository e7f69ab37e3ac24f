VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Each of these files marks an extra as installed, for this version of Python.
TEST := .venv/test-$(VERSION)
DEV := .venv/dev-$(VERSION)

.PHONY: demo test test-slow lint benchmarks reproduce

demo: $(TEST)
	$(BIN)/python train.py +experiment=gg_near

test: $(TEST)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m "not slow"

test-slow: $(DEV)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m slow

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(DEV)
	$(PIP) --no-deps --requirement benchmarks/peers.txt
	status=0; for name in galaxies quasars pdf simulation raw_catalogue tuning measurements nz classes scale; do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

reproduce: $(TEST)
	$(BIN)/python benchmarks/reproduce.py

# A .venv of another version lacks this file, and is replaced.
$(BIN)/python$(VERSION):
	$(if $(filter $(VERSION).%,$(shell $(PYTHON) --version 2>/dev/null)),,$(error Python $(VERSION) is needed: get it from python.org or with `uv python install $(VERSION)`, or name yours with `make PYTHON=PATH`))
	$(PYTHON) -m venv --clear .venv

$(TEST) $(DEV): .venv/%-$(VERSION): pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(PIP) --editable ".[$*]"
	touch $@
