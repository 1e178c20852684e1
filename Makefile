PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test gpu-check lint format results manual site

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pixeldoubt demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# With PYTHON=... this uses that environment as it is, and installs nothing.
IN_VENV := $(filter file,$(origin PYTHON))
gpu-check: $(if $(IN_VENV),install)
	$(if $(IN_VENV),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py --device $(or $(DEVICE),cuda)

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

manual: install
	$(BIN)/mkdocs build

# The manual, the leaderboard and the findings, with the demo's reports if it has been run.
site: manual
	$(BIN)/pixeldoubt site results $(wildcard runs/demo/*/eval/scenes*) --out site
