PYTHON ?= python3
BIN := .venv/bin

# The outside agents that the tests run. Without `make agents`, those tests are skipped.
AGENTS := @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5

.PHONY: setup agents test lint demo bench soak simulate chaos cluster cluster-chaos released

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

agents:
	mkdir -p .agents-under-test
	npm install --prefix .agents-under-test --no-package-lock --no-save --no-audit --no-fund $(AGENTS)

test: setup
	$(BIN)/pytest --numprocesses auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: setup
	$(BIN)/callboard demo

bench: setup
	$(BIN)/python -m bench $(ARGS)

soak: setup
	$(BIN)/python -m bench.soak $(ARGS)

simulate: setup
	$(BIN)/callboard simulate --jobs $(shell getconf _NPROCESSORS_ONLN) $(ARGS)

KILLS ?= 100

chaos: setup
	$(BIN)/python -m tests.chaos --kills $(KILLS) $(ARGS)

cluster: setup
	$(BIN)/python -m tests.cluster.local $(ARGS)

FAULTS ?= 50

cluster-chaos: setup
	$(BIN)/python -m tests.cluster.chaos --faults $(FAULTS) $(ARGS)

released: setup
	$(BIN)/python -m tests.store.released
