PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers

.PHONY: demo test test-paddle record-paddle lint bench clean

demo: .venv/.installed
	$(BIN)/launch --nproc 2 examples/digits.py

# Hundreds of processes start, and without bytecode each would compile the package again.
test: .venv/.installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist worksteal

test-paddle: $(PEERS)/.installed
	$(PEERS)/bin/python -m pytest tests/differential
	FRAMEWORK=paddle $(PEERS)/bin/python -m pytest --confcutdir tests/conformance tests/conformance

record-paddle: $(PEERS)/.installed
	$(PEERS)/bin/python -m pytest tests/differential --record

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed $(PEERS)/.installed
	$(BIN)/python benchmarks/compare.py --peers $(PEERS)/bin/python
	$(BIN)/python benchmarks/compare.py --peers $(PEERS)/bin/python --nproc 1
	$(BIN)/python benchmarks/growth.py

clean:
	rm -rf .venv $(PEERS) build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.installed

$(PEERS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet -e ".[peers]"
	touch $@
