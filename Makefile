PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# pip does not compile the dependencies, so without a bytecode cache every subprocess of a test would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest lint docs benchmark

demo: $(VENV)/has-demo
	$(BIN)/pgdbscan demo

# ARGS goes to pytest: make test ARGS="-k local"
test: $(VENV)/has-test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

# Tests each runtime dependency at its lower bound in pyproject.toml, in an environment of its own.
# The selection covers every dependency, but few kernels, since compiling them takes most of the time.
LOWEST = $(VENV)/lowest
LOWEST_TESTS = \
	tests/integration/test_analysis_commands.py::test_plot \
	tests/integration/test_cli.py::test_terminal_gets_a_progress_bar_on_stderr \
	tests/integration/test_cli.py::test_every_option_has_a_flag \
	tests/integration/test_cli.py::test_invalid_input_exits_with_2 \
	tests/integration/test_connections.py::test_failed_transaction_is_rejected_and_can_still_be_rolled_back \
	tests/integration/test_executors.py::test_canceled_tasks_raise_an_error \
	tests/integration/test_export.py::test_exported_file_round_trips \
	tests/integration/test_local.py::test_concurrent_first_starts_share_one_server \
	tests/integration/test_plot.py::test_cluster_ids_can_be_near_the_integer_limit \
	tests/integration/test_sources.py::test_geoalchemy_table_or_mapped_class \
	tests/integration/test_sqlalchemy.py

test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest $(LOWEST_TESTS) $(ARGS)

$(LOWEST)/installed: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(PYTHON) .ci/lowest_versions.py > $(LOWEST)/constraints.txt
	$(BIN)/pip --python $(LOWEST)/bin/python install --quiet --no-compile \
		--constraint $(LOWEST)/constraints.txt --editable ".[test]"
	@touch $@

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Builds the manual and the API reference in site/. Any warning fails the build.
docs: $(VENV)/has-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

# ARGS goes to the benchmark: make benchmark ARGS="--help"
benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Each target installs only the extra it needs, and again when the dependencies change.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	@touch $@
