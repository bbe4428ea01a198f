PYTHON ?= python3
BIN := .venv/bin
# More than there are cores: the end-to-end tests mostly wait for the agent's own timers.
WORKERS ?= 6
NATIVE := $(shell find ext -type f) agent/gpuward/sim/state.h setup.py pyproject.toml
NATIVE_TESTS := tests/outputs/test_encoder.py tests/sources/test_snapshot.py \
	tests/sources/test_pacing.py tests/health/test_calm.py tests/daemon/test_recorder.py \
	tests/sources/test_nvidia_readings.py tests/sources/test_dcu_readings.py \
	tests/sources/test_load_test.py::test_a_good_device_is_covered \
	tests/sources/test_isolation.py::test_a_hang_piles_up_no_threads_or_processes \
	tests/sources/test_isolation.py::test_a_lasting_crash_takes_the_sampler_down_once
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-header --no-annotate pyproject.toml --group build

.PHONY: run test lint sanitize histories soak hardware bench docs lock clean

run: .venv/.built
	@$(BIN)/python scripts/run_or_demo.py $(ARGS)

test: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	MYPYPATH=agent $(BIN)/python -m mypy.stubtest --concise gpuward._fast
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/write_protobuf.py --check
	$(BIN)/python scripts/write_ptx.py --check
	$(BIN)/python scripts/write_references.py --check
	$(BIN)/python scripts/write_deploy.py --check
	$(BIN)/python -m dashboards --check

sanitize: .venv/.built .venv/.dev .tools/.fetched
	bash scripts/sanitize.sh $(NATIVE_TESTS) $(ARGS)

histories: .venv/.built
	$(BIN)/python -m tests.histories $(ARGS)

soak: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/python -m tests.soak $(ARGS)

hardware: .venv/.built
	$(BIN)/python -m tests.hardware $(ARGS)

bench: .venv/.built .venv/.dev .tools/.fetched .tools/nvitop .tools/31b361d
	$(BIN)/python -m compileall -q agent
	$(BIN)/python -m tests.benchmarks $(ARGS)

docs: .venv/.built .venv/.dev .tools/.fetched
	$(BIN)/python scripts/write_protobuf.py
	$(BIN)/python scripts/write_references.py
	$(BIN)/python -m dashboards
	$(BIN)/python scripts/write_deploy.py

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
	$(BIN)/python -m compileall -q agent
	touch $@

.tools/.fetched: scripts/fetch_tools.py | .venv/.dev
	$(BIN)/python $<
	touch $@

# Apart from ours, since it wants an older nvidia-ml-py.
.tools/nvitop: | .venv/.run
	$(BIN)/pip install --quiet --target $@ nvitop-exporter==1.7.2

# The earlier gpuward that the benchmarks compare this one with.
.tools/31b361d: | .venv/.built
	@if git cat-file -e $(@F) 2>/dev/null; then \
		tree=$$(mktemp -d) && trap 'rm -rf $$tree' EXIT && git archive $(@F) | tar -x -C $$tree && \
		$(BIN)/pip install --quiet --no-deps --no-build-isolation --target $@ $$tree; \
	else \
		echo "This copy's history lacks $(@F), so the benchmarks leave it out. Use a full clone."; \
	fi
