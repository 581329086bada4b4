PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint bench

install: .venv/installed

run: .venv/installed
	$(BIN)/tidewheel serve --config config.toml

test: .venv/installed-dev
	$(BIN)/pytest -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ROWS="jobs wide" picks rows or groups; see docs/speed.md.
bench: .venv/installed-bench
	$(BIN)/python -m compileall -q src daemon actors  # as pip does, and has for the peers
	$(BIN)/python -m bench $(ROWS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
