PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint docs reproduce bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/empathflow demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/reference.py
	$(BIN)/python benchmarks/pages.py

reproduce: install
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

bench: install
	$(BIN)/python benchmarks/bench.py $(ARGS)
