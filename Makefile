# Needs only Python 3.11+ and make. Everything is installed in .venv, at the locked versions.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test check lint install benchmarks lock

demo: $(INSTALLED)
	$(BIN)/fewshift demo

# A file's tests share servers, so they stay in one process. The slow flow tests start first.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The library's quick tests: no server and no flow.
check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" tests/library tests/released src

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

benchmarks: $(INSTALLED)
	$(BIN)/python -m benchmarks

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 \
		$(addprefix --extra ,dask postgres s3 gcs azure text dev bench) \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

# uv installs several times faster than pip. Bytecode halves the libraries' import time.
$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fewshift needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock \
		|| $(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	$(BIN)/python -m compileall -q src flows
	$(BIN)/python -m fewshift_flows.warm_up
	@touch $@
