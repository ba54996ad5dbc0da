PYTHON ?= python3
PROMPT ?= Why is the sky blue? Answer in two sentences.
BIN := .venv/bin
CORE := pyproject.toml CMakeLists.txt $(wildcard csrc/*.* csrc/*/*)

export PATH := $(CURDIR)/$(BIN):$(PATH)
export PROMPT

.PHONY: run lint test test-full check-installs check-lowest fuzz bench

run: .venv/installed
	@$(BIN)/furca run "$$PROMPT" </dev/null

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not full"

test-full: .venv/installed-for-tests .venv/installed-ray
	.ci/system-packages
	$(BIN)/pytest -q -m full

check-installs: .venv/installed-for-tests
	.ci/system-packages
	$(BIN)/pytest -q tests/test_install.py

check-lowest: .venv/installed-for-tests
	.ci/lowest

fuzz: .venv/installed-for-tests
	$(BIN)/python -m tests.fuzz $(FUZZ)

bench: .venv/installed-for-tests
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed --quant q4 --only "prefill 512" --only decode
	$(BIN)/python -m benchmarks.footprint
	$(BIN)/python -m benchmarks.snapshots
	$(BIN)/python -m benchmarks.schema
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.capture
	$(BIN)/python -m benchmarks.jobs
	$(BIN)/python -m benchmarks.embeddings

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-for-tests: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	$(BIN)/python -m compileall -q src
	@touch $@ .venv/installed

.venv/installed-ray: .venv/installed-for-tests
	$(BIN)/python -m pip install --quiet --editable ".[ray]"
	@touch $@
