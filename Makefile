PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench notebooks

demo: $(VENV)/.test
	$(BIN)/cifjax fit --example rochdale
	$(BIN)/cifjax reproduce --sample-sizes 100 --out build/demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.test $(VENV)/.lint $(VENV)/.bench $(VENV)/.notebooks: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
