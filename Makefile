PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint format results site

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pixeldoubt demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# After new records have come into results/records: what is committed of them.
results: install
	$(BIN)/python scripts/pack_results.py results
	$(BIN)/pixeldoubt leaderboard results
	$(BIN)/pixeldoubt findings results

site: install
	$(BIN)/pixeldoubt leaderboard results --out site
	$(BIN)/pixeldoubt findings results --out site
