PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal
MAMBA ?= micromamba
TORCH := $(VENV)/torch
MODELS ?= $(HOME)/.cache/anabranch-models
# A missing package then fails its tests, instead of skipping them.
REQUIRED := ANABRANCH_REQUIRE_EXTRAS=1
# These have targets of their own.
APART := tests/cuda tests/machines tests/reports/test_page.py tests/onnx_models/test_real_models.py
export VIRTUAL_ENV := $(CURDIR)/$(VENV)
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python

.PHONY: build demo lint bench test test-full test-model test-torch
.PHONY: test-cuda test-onnx test-machines test-page test-wheel test-installs

# maturin and cargo decide what is out of date. Bytecode is compiled as it is when a wheel installs.
build: $(VENV)/.build
	$(BIN)/maturin develop --release --locked --quiet
	$(BIN)/python -m compileall -q python

demo: build
	$(BIN)/python examples/demo.py

test: build $(VENV)/.test
	cargo test --release --locked --quiet -p anabranch-core -p anabranch-runtime
	$(PYTEST) $(addprefix --ignore=,$(APART))

test-full: test $(VENV)/.cuda-test
	HYPOTHESIS_PROFILE=full $(PYTEST) -m 'hypothesis or generated'

# Without a GPU this runs on the simulator, which needs g++.
test-cuda: build $(VENV)/.test $(VENV)/.cuda-test
	$(REQUIRED) $(PYTEST) tests/cuda

# It downloads three models into $(MODELS) the first time.
test-onnx: build $(VENV)/.test $(VENV)/.models $(VENV)/.cuda-test $(TORCH)/.exporter
	$(TORCH)/bin/python tools/export_models.py $(MODELS)
	$(REQUIRED) ANABRANCH_MODELS=$(MODELS) $(PYTEST) \
		tests/onnx_ops/all_node_tests.py tests/onnx_models/test_real_models.py

# One at a time, since ranks spin while they wait for each other.
test-machines: build $(VENV)/.test $(VENV)/.machines $(VENV)/.cuda-test
	$(REQUIRED) $(BIN)/python -m pytest -q tests/machines

# It needs Chromium and Graphviz.
test-page: build $(VENV)/.test $(VENV)/.browser
	$(REQUIRED) $(BIN)/python -m pytest -q tests/reports/test_page.py

test-wheel: $(VENV)/.build
	$(BIN)/python tools/check_install.py wheel

# Each of these builds from nothing.
test-installs: $(VENV)/.build
	$(BIN)/python tools/check_install.py sdist git

# The feature swaps the pool's atomics and threads for loom's, so nothing else may be built with it.
test-model:
	cargo test --release --locked --quiet -p anabranch-runtime --features loom --test model

# From a wheel, so that torch.compile finds the back end by its installed entry point.
test-torch: $(VENV)/.build $(TORCH)/.ready
	rm -rf target/torch-wheel
	$(BIN)/maturin build --release --locked --quiet --out target/torch-wheel
	$(TORCH)/bin/python -m pip install --quiet --force-reinstall --no-deps target/torch-wheel/*.whl
	$(TORCH)/bin/python -m pip install --quiet target/torch-wheel/*.whl
	$(REQUIRED) $(TORCH)/bin/python -m pytest -q tests/pytorch

lint: build $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict python
	$(BIN)/python -m mypy.stubtest anabranch._native
	cargo fmt --check
	cargo clippy --locked --quiet --workspace --all-targets -- -D warnings

# The rows of real models need the files that `make test-onnx` downloads.
bench: build $(VENV)/.bench $(VENV)/.machines $(VENV)/.models
	$(BIN)/python -m benches.programs
	$(BIN)/python -m benches.sciences
	$(BIN)/python -m benches.loops
	$(BIN)/python -m benches.overheads
	$(BIN)/python -m benches.threads
	$(BIN)/python -m benches.matmul --rounds 9
	$(BIN)/python -m benches.control
	$(BIN)/python -m benches.streams
	$(BIN)/python -m benches.passes
	$(BIN)/python -m benches.planners
	$(BIN)/python -m benches.packing
	$(BIN)/python -m benches.partition
	$(BIN)/python -m benches.graph_editing
	$(BIN)/python -m benches.scopes
	$(BIN)/python -m benches.scaling
	$(BIN)/python -m benches.onnx_models
	$(BIN)/python -m benches.compiled_graphs
	$(BIN)/python -m benches.recorder
	$(BIN)/mpiexec -n 2 $(BIN)/python -m benches.collectives

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

# conda-forge has a build of torch for the CPU alone. PyPI's brings gigabytes of CUDA.
$(TORCH)/.ready: | $(VENV)/.pip
	@command -v $(MAMBA) >/dev/null || { echo "This needs micromamba, or MAMBA=conda"; exit 1; }
	$(MAMBA) create --quiet --yes --prefix $(CURDIR)/$(TORCH) --override-channels -c conda-forge \
		python=3.11 pip pytorch-cpu=2.13 transformers=5 scipy pytest hypothesis
	touch $@

$(TORCH)/.exporter: $(TORCH)/.ready
	$(TORCH)/bin/python -m pip install --quiet onnxscript
	touch $@

# One stamp per dependency group of pyproject.toml.
GROUPS := build test cuda-test models machines browser lint bench
$(addprefix $(VENV)/.,$(GROUPS)): $(VENV)/.%: pyproject.toml $(VENV)/.pip
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
