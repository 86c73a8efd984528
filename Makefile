# Every target sets up what it needs in .venv. EXTRAS=cuda12 or EXTRAS=cuda13 adds a GPU back end.
PYTHON ?= python3
EXTRAS ?=
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
COMMA := ,
WITH := $(if $(EXTRAS),$(COMMA)$(EXTRAS))

.PHONY: demo test test-oldest compile compile-all lint bench gpu-check docs

demo: .venv/has-cli$(WITH)
	$(BIN)/iadgpu demo

test: .venv/has-test$(WITH)
	rm -rf build/launches
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal --launches=build/launches $(ARGS)

# These two compile the Triton launches that `make test` recorded without a GPU. ARGS=--report
# prints each kernel's registers, spills and shared memory.
COMPILE := $(BIN)/python -m tests.kernels.compile_launches build/launches
compile: .venv/has-test
	$(COMPILE) --complete $(ARGS)

# Every kernel for every supported architecture, with the oldest and the installed Triton.
compile-all: .venv/has-test,lint
	$(BIN)/uv pip install --quiet --python .venv --no-deps --target build/triton "triton==3.6.0"
	PYTHONPATH=build/triton $(COMPILE) --sample --sm 75 80 86 89 90 100 120 $(ARGS)
	$(COMPILE) --sample --sm 75 80 86 89 90 100 120 $(ARGS)

lint: .venv/has-test,lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench$(WITH)
	$(BIN)/python -m bench run --device $(if $(EXTRAS),cuda,cpu) $(ARGS)
	$(BIN)/python -m bench tables

# The suite again, on the oldest releases that pyproject.toml allows. scikit-learn 1.6 cannot import
# its estimator checks without the variable.
test-oldest: .venv/has-lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip install --quiet --python build/oldest --resolution lowest-direct --editable ".[test]"
	SCIPY_ARRAY_API=1 build/oldest/bin/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# Needs EXTRAS=cuda12 or cuda13. It writes bench/results/cuda-<GPU>.json. ARGS=--quick takes 8 minutes.
gpu-check: .venv/has-test$(WITH)
	$(BIN)/python -m bench.gpu_check $(ARGS)

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
