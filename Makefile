PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install

.PHONY: demo test lint floors kernels gpu gpu-test gpu-bench gpu-sanitize wheels

demo: $(VENV)/.installed
	$(BIN)/pointda10 demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The main job on the lowest declared version of every dependency, in an environment of its own.
floors: $(VENV)/.installed-dev
	$(PYTHON) tests/main_job.py floors > $(VENV)/floors.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --requirement $(VENV)/floors.txt .
	XDG_CONFIG_HOME=$(VENV)/floors $(VENV)/floors/bin/python -I tests/main_job.py

# Compiles every kernel for four kinds of card, with the installed Triton and with the oldest.
kernels: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.compiling
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/triton-3.6 "triton==3.6.*"
	PYTHONPATH=$(VENV)/triton-3.6 $(BIN)/python -m benchmarks.compiling

# Everything that needs a GPU. `make gpu BIN=DIR VENV_READY=` uses an environment at hand.
VENV_READY ?= $(VENV)/.installed-dev
gpu: gpu-test gpu-bench gpu-sanitize

gpu-test: $(VENV_READY)
	$(BIN)/python -m pytest -m gpu tests/gpu tests/models
	$(BIN)/python -m pointda10 doctor --bench

gpu-bench: $(VENV_READY)
	$(BIN)/python -m benchmarks.training --device cuda --backbone pointnet \
	    --method source-only --method pointdan --method pointdan-released
	$(BIN)/python -m benchmarks.training --device cuda --backbone dgcnn \
	    --method source-only --method recommended --method defrec-pcm --method gast

# Without torch's allocator, each tensor has its own bounds.
gpu-sanitize: $(VENV_READY)
	for tool in memcheck racecheck; do \
	    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $(BIN)/python -m pytest -m gpu tests/gpu/test_kernels.py || exit 1; done

# What training needs beyond a usual PyTorch image, for a GPU machine with no network. There:
#   pip install --no-deps build/wheels/*.whl && make gpu BIN=DIR VENV_READY=
WHEELS_PYTHON ?= 3.12
wheels: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --only-binary :all: --python-version $(WHEELS_PYTHON) \
	    --platform manylinux2014_x86_64 --dest build/wheels loky platformdirs pydantic

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.installed
