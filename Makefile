PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint gpu

demo: $(VENV)/.installed
	$(BIN)/pointda10 demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Everything that needs a GPU. `make gpu BIN=DIR VENV_READY=` uses an environment at hand.
VENV_READY ?= $(VENV)/.installed-dev
gpu: $(VENV_READY)
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.training --device cuda --rounds 20
	$(BIN)/python -m benchmarks.training --device cuda --rounds 20 --tuned

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ $(VENV)/.installed
