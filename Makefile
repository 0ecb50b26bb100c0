PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
OLDEST := build/oldest
PACKAGES := cli demo ingest reports sql warehouse
PARALLEL := -n auto --maxprocesses 4 --dist worksteal
QUICK := tests/compatibility tests/sql tests/ingest/engine \
	$(patsubst %,tests/ingest/activations/test_%.py,attention geometry results statistics)

.PHONY: install report test quick faults oldest lint types bench docs screenshots clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# After `run`, the stored views and pages are those of the project here, so they are trusted.
report: install
	if test -f eigenhouse.toml; then $(BIN)/eigenhouse run && $(BIN)/eigenhouse report --trust; \
	else $(BIN)/eigenhouse demo --if-empty && $(BIN)/eigenhouse report; fi

# Many tests start a process, and each would compile the source again where Python is told to keep no bytecode.
test: install
	$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/pytest $(PARALLEL)

quick: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow and not hub and not browser' $(QUICK)

# On a real disk, where `make test` may keep its files in memory.
faults: install
	PYTEST_DEBUG_TEMPROOT=$${TMPDIR:-/tmp} EIGENHOUSE_KILLS=200 $(BIN)/pytest $(PARALLEL) tests/faults -rP --show-capture=stdout

# Each lower bound in pyproject.toml becomes a pin. torch, which is large, stays as in constraints.txt.
oldest:
	test -x $(OLDEST)/bin/python || $(PYTHON) -m venv $(OLDEST)
	sed -nE '/^dependencies|optional-dependencies/,/^dev/s/.*"([a-z0-9_-]+)(\[.*\])?>=([^"]+)".*/\1==\3/p' pyproject.toml \
		| grep -v '^torch=' > $(OLDEST)/pins.txt
	grep '^torch=' constraints.txt >> $(OLDEST)/pins.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/pins.txt --editable '.[dev]'
	$(OLDEST)/bin/python -m pytest $(PARALLEL) $(ONLY)

lint: install types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/sqlfluff lint sql
	cd build/types && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

# mypy needs the folders where an installation puts them: under one `eigenhouse` directory.
types: install
	mkdir -p build/types/eigenhouse
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/types/eigenhouse/$$package; done
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p eigenhouse

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

docs: install
	$(BIN)/python docs/generate.py

screenshots: report
	$(BIN)/python -m benchmarks.screenshots

# Named paths only, so a warehouse is never deleted, wherever it is.
clean:
	rm -rf build/types build/lib build/bdist.* eigenhouse.egg-info .pytest_cache .ruff_cache .hypothesis
	find $(PACKAGES) tests benchmarks -name __pycache__ -prune -exec rm -rf {} +
