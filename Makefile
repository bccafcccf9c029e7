PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test test-quick test-long lint lock

run: $(INSTALLED)
	$(BIN)/pyshell run examples/wordcount/topology.py

test: $(INSTALLED)
	$(BIN)/pytest -m "not long"

test-quick: $(INSTALLED)
	$(BIN)/pytest -m "not storm and not long"

test-long: $(INSTALLED)
	$(BIN)/pytest -m long

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lock: $(INSTALLED)
	$(BIN)/python tools/lock.py $(or $(LOCKS),pyshell/jvm/locks/*.lock tests/support/locks/*.lock)

$(INSTALLED): setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
