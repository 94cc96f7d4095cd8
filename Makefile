PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export VIRTUAL_ENV := $(CURDIR)/$(VENV)
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python

.PHONY: build demo test test-full lint bench

# maturin and cargo decide what is out of date. Bytecode is compiled as it is when a wheel installs.
build: $(VENV)/.build
	$(BIN)/maturin develop --release --locked --quiet
	$(BIN)/python -m compileall -q python

demo: build
	$(BIN)/python examples/demo.py

test: build $(VENV)/.test
	cargo test --release --locked --quiet -p anabranch-core -p anabranch-runtime
	$(BIN)/python -m pytest -q

test-full: test
	HYPOTHESIS_PROFILE=full $(BIN)/python -m pytest -q -m 'hypothesis or generated'

lint: build $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict python
	$(BIN)/python -m mypy.stubtest anabranch._native
	cargo fmt --check
	cargo clippy --locked --quiet --workspace --all-targets -- -D warnings

bench: build $(VENV)/.bench
	$(BIN)/python -m benches.programs
	$(BIN)/python -m benches.overheads
	$(BIN)/python -m benches.threads
	$(BIN)/python -m benches.matmul --rounds 15

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

# One stamp per dependency group of pyproject.toml.
$(addprefix $(VENV)/.,build test lint bench): $(VENV)/.%: pyproject.toml $(VENV)/.pip
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
