PYTHON ?= python3
VENV ?= .venv
BIN = "$(VENV)/bin"
# For example: make test EXTRAS=,cuda13 TESTS=--require-gpu
EXTRAS ?=
TESTS ?=
# For example: make performance SUITES="tccg bert", or SUITES=saved.json
SUITES ?=
# For example: make installations PYTHONS="python3.11 python3.12 python3.13"
PYTHONS ?= $(PYTHON)

PYTEST = LIBNODES_TEST_MKL=1 $(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: demo test test-extended test-aarch64 lint docs performance installations clean install-test

demo: $(VENV)/installed
	$(BIN)/python samples/quickstart.py

test: lint
	$(PYTEST) --unoptimised -m "not extended and not aarch64" $(TESTS)

test-extended: install-test
	$(PYTEST) -m "(extended or optimised) and not aarch64 and not gpu" $(TESTS)

test-aarch64: install-test
	$(PYTEST) -m aarch64 $(TESTS)

lint: install-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/python -m mkdocs build

performance: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[plots$(EXTRAS)]"
	$(BIN)/python benchmarks/page.py $(SUITES)

installations:
	tests/installations.sh $(PYTHONS)

# The tests start Python many times, and under PYTHONDONTWRITEBYTECODE each start would compile our modules again.
install-test: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[test,mkl,mpi$(EXTRAS)]"
	$(BIN)/python -m compileall -q libnodes expansions

$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	$(BIN)/python -m pip install --quiet --editable .
	touch "$@"

clean:
	rm -rf "$(VENV)" build .dacecache _dacegraphs *.egg-info
