PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: demo test test-all lint docs bench install-all

demo: .venv/installed
	$(BIN)/entityspec demo

test: .venv/installed
	$(BIN)/pytest -q -n auto -m "not slow"

# Adds the long searches and sweeps, which are marked `slow`.
test-all: .venv/installed
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual and the API reference, in site/index.html. A warning, such as a broken link, fails the build.
docs: .venv/docs-installed
	rm -rf site
	$(BIN)/sphinx-build -q --fail-on-warning docs site

# Adds the trainers, dataset tools and outside envs whose tests `make test` otherwise skips. It needs npm.
install-all: .venv/installed
	$(BIN)/pip install -q torch==2.13.0 -e '.[dev-all]'
	$(BIN)/pip install -q --no-deps kaggle-environments==1.33.3  # its pins clash with ours, and are for its other games
	cd docs/examples/web && npm install --silent --ignore-scripts --no-audit --no-fund

# `make bench SUITES="encoding envs"` runs a part. It needs Linux, to keep the work on one core.
bench: .venv-bench/installed
	$(BENCH)/python -m tests.benchmarks $(SUITES)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv/docs-installed: .venv/installed
	$(BIN)/pip install -q torch==2.13.0 -e '.[docs]'
	touch $@

# The metadata of entity-gym and enn-trainer refuses Python 3.11 and NumPy 2, though their code runs on both.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/pip install -q -e '.[testing,minari,parquet,onnx]' 'minari[arrow]' pandas tqdm jumanji dm-tree torch==2.13.0 torchrl cpprb ale-py pettingzoo supersuit playwright
	$(BENCH)/pip install -q --no-deps --ignore-requires-python entity-gym==0.1.10 ragged-buffer msgpack-numpy
	$(BENCH)/pip install -q tensorboard dill orjson docstring-parser
	$(BENCH)/pip install -q --no-deps --ignore-requires-python enn-trainer==0.1.16 rogue-net==0.1.9 hyperstate==0.4.4
	touch $@
