PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find ext -type f) agent/gpuward/sim/state.h setup.py pyproject.toml
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-header --no-annotate pyproject.toml --group build

.PHONY: run test lint hardware bench docs lock clean

run: .venv/.built
	@$(BIN)/python scripts/run_or_demo.py $(ARGS)

test: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/.built .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	MYPYPATH=agent $(BIN)/python -m mypy.stubtest --concise gpuward._fast
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/write_references.py --check

hardware: .venv/.built
	$(BIN)/python -m tests.hardware $(ARGS)

bench: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/python -m tests.benchmarks $(ARGS)

docs: .venv/.built
	$(BIN)/python scripts/write_references.py

lock: .venv/.dev
	$(COMPILE) --output-file requirements/run.lock
	$(COMPILE) --group dev --constraints requirements/run.lock --output-file requirements/dev.lock

clean:
	rm -rf .venv .tools build dist agent/*.egg-info
	find agent -name '*.so' -delete

.venv/.run: requirements/run.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuward needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement $<
	touch $@

.venv/.dev: requirements/dev.lock .venv/.run
	$(BIN)/pip install --quiet --no-deps --requirement $<
	touch $@

.venv/.built: .venv/.run $(NATIVE)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.tools/.fetched: scripts/fetch_tools.py | .venv/.dev
	$(BIN)/python $<
	touch $@
