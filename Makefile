PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# Without npm, the tests that need these packages skip. `.ci/run` may put Node in .venv/node.
NPM := PATH="$(CURDIR)/.venv/node/bin:$$PATH" npm
NODE_MODULES := $(if $(shell $(NPM) --version 2>/dev/null),examples/typescript/node_modules)

.PHONY: demo test test-slow lint docs benchmarks constraints types

# The service compiles what it needs as it starts.
demo: .venv/.installed
	$(BIN)/ctpsrl demo

# Only the tests' installation compiles all bytecode ahead. Python must keep the rest once imported.
unexport PYTHONDONTWRITEBYTECODE

# The test processes already use every core, so more BLAS threads would only wait for one.
test test-slow: export OMP_NUM_THREADS := 1

test: .venv/.dev .venv/.compiled
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
		-m 'not slow' $(ARGS)

# Spark's tests need Java, the TypeScript example needs Node, and those of earlier releases
# need git's history. Many of them wait for servers, so three processes keep two cores busy.
test-slow: .venv/.spark $(NODE_MODULES) .venv/.compiled
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual in build/site. A broken link or a missing reference fails the build.
docs: .venv/.docs
	$(BIN)/python docs/tools/references.py build/references
	PYTHONPATH=docs/tools $(BIN)/zensical build --clean --strict

# Installs what the scripts in benchmarks/ need.
benchmarks: .venv/.dev .venv/.compiled
	$(INSTALL) --editable '.[benchmarks]'

# Regenerates the client's types after a request or a response has changed.
types: .venv/.dev
	$(BIN)/python client/generate_types.py

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --universal --all-extras --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(INSTALL) --compile-bytecode --editable '.[dev]'
	touch $@

.venv/.docs: .venv/.installed
	$(INSTALL) --editable '.[docs]'
	touch $@

examples/typescript/node_modules: examples/typescript/package-lock.json
	cd $(@D) && $(NPM) ci --silent --ignore-scripts --no-audit --no-fund
	touch $@

.venv/.spark: .venv/.dev
	$(INSTALL) --compile-bytecode --editable '.[spark]'
	touch $@

# Compiling once, on two cores, spares each test process the wait.
.venv/.compiled: .venv/.installed
	printf '%s\n' learners.tabular agent.feature_model | xargs -P 2 -I MODULE \
		$(BIN)/python -c 'from ctpsrl.MODULE import warm_up; warm_up()'
	touch $@
