PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-model lint pin

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	touch $@

demo: install
	$(BIN)/branchwise solve examples/solve/task.md --tests examples/solve/tests.py

test: install
	$(BIN)/pytest -n 2 -q

test-model: install
	$(BIN)/pytest -q -m model

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pin:
	$(BIN)/uv pip compile --quiet --system-certs --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate pyproject.toml -o requirements.txt
