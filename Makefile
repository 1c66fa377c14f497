PYTHON ?= python3
VENV ?= .venv
# More requirements for pip, such as jax==0.10.2.
PINS ?=
# Paths, to run only some of the tests.
TESTS ?=
BIN := $(VENV)/bin
PEERS := build/peers
GPU := build/gpu
# Two workers on two cores would have OpenBLAS's threads spin in wait for each other.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-busy lint bench gpu-check notebooks docs pins

demo: $(VENV)/.test
	mkdir -p build
	$(BIN)/cifjax fit --example rochdale
	$(BIN)/cifjax report --example rochdale --out build/report.html
	$(BIN)/cifjax reproduce --sample-sizes 100 --out build/demo

test: $(VENV)/.test
	$(PYTEST) -m "not slow" $(TESTS)

test-slow: $(VENV)/.test
	$(PYTEST) -m "slow and not busy" $(TESTS)

test-busy: $(VENV)/.test
	$(PYTEST) -m busy $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

bench: $(PEERS)/.installed
	$(PEERS)/bin/python -m benchmarks --docs $(GROUPS)

gpu-check: $(GPU)/.installed
	JAX_PLATFORMS=cpu $(GPU)/bin/python -m benchmarks.gpu_check

notebooks: $(VENV)/.notebooks
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

pins: $(VENV)/.test
	$(BIN)/python -c "from cifjax.cli import catalogue; catalogue.store()"
	$(BIN)/python tests/test_public.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.test $(VENV)/.lint $(VENV)/.notebooks $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]" $(PINS)
	touch $@

# A peer that will not install stops nothing: the table lists it as missing.
$(PEERS)/.installed: pyproject.toml benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --editable .
	-xargs -n 1 $(PEERS)/bin/python -m pip install --quiet < benchmarks/peers.txt
	touch $@

# XLA's compiler for CUDA and NVIDIA's assembler, without the libraries that only running needs.
$(GPU)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/python -m pip install --quiet --editable . jax==0.10.2 jaxlib==0.10.2
	$(GPU)/bin/python -m pip install --quiet --no-deps jax-cuda13-plugin==0.10.2 \
		jax-cuda13-pjrt==0.10.2 "nvidia-cuda-nvcc==13.*" "nvidia-nvvm==13.*"
	touch $@
