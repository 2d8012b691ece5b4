# Each target first sets up what it needs in .venv.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

# The CUDA version that the NVIDIA driver offers, such as 13, if there is a GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\)\..*/\1/p')
NATIVE := $(shell find kernels -name '*.cpp' -o -name '*.h')

.PHONY: run test lint bench soak sanitize aarch64 clean

run: $(VENV)/dotgen.done
	$(BIN)/dotgen run 'bqhd,bkhd->bhqk' 8x256x12x64 8x256x12x64 $(if $(CUDA),--device cuda)

# BLAS threads that wait for a core beside other test processes make each small product take milliseconds.
test: $(VENV)/test.done $(VENV)/cuda-checks.done
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/lint.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files '*.h' '*.cpp' '*.cuh' '*.cu' | xargs $(BIN)/clang-format --dry-run --Werror

bench: $(VENV)/test.done $(VENV)/peers.done
	$(BIN)/python -m bench

soak: $(VENV)/test.done $(VENV)/cuda-checks.done
	$(BIN)/python -m tests.soak
	$(BIN)/python -m pytest --full
	$(BIN)/python -m tests.driver -m bench gpu check --seconds 3600 --out build/soak
	$(BIN)/python -m tests.aarch64

sanitize: $(VENV)/test.done
	$(BIN)/python -m tests.sanitize

aarch64: $(VENV)/test.done
	$(BIN)/python -m tests.aarch64

clean:
	rm -rf $(VENV) build dotgen/*.so

$(VENV)/pip.done:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet 'pip>=25.1'
	touch $@

$(VENV)/dotgen.done: $(VENV)/pip.done pyproject.toml CMakeLists.txt $(NATIVE)
	$(PIP) install --quiet --editable '.$(if $(CUDA),[cuda$(CUDA)])'
	touch $@

$(VENV)/test.done $(VENV)/peers.done $(VENV)/lint.done: $(VENV)/%.done: pyproject.toml | $(VENV)/dotgen.done
	$(PIP) install --quiet --group $*
	touch $@

# Two builds of CuPy cannot share an environment. Of CUTLASS, only the CuTe headers are read.
$(VENV)/cuda-checks.done: pyproject.toml | $(VENV)/dotgen.done
	$(if $(filter 12,$(CUDA)),,$(PIP) install --quiet --group cuda-checks)
	$(PIP) install --quiet --no-deps nvidia-cutlass==4.2.0.0
	touch $@
