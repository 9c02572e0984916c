PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test gpu

demo: .venv/core
	$(BIN)/mesoq run digits

# Three workers even on two cores, since many tests only wait for a virtual rack.
test: .venv/everything
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

gpu: .venv/everything
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.gpu

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/everything: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[qfwp,gpu,cudaq,cluster,gui,dev]"
	touch $@
