PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The other schedulers pin older libraries, so they get an environment of their own.
BENCH_VENV ?= .venv-bench
# More workers than cores pays off: most tests wait on other processes.
WORKERS ?= 3

.PHONY: test lint docs sql demo chaos bench

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

docs: $(VENV)/.installed-dev
	$(BIN)/tempus schema > docs/jobs.schema.json
	$(BIN)/python -m tests.cli.test_reference
	$(BIN)/python -m tests.engine.test_states
	$(BIN)/mkdocs build --strict

sql: $(VENV)/.installed
	$(BIN)/python migrations/generate.py

chaos: $(VENV)/.installed-dev
ifdef ARGS
	$(BIN)/python -m tests.chaos $(ARGS)
else
	$(BIN)/python -m tests.chaos --database postgresql --broker redis --faults 200
	$(BIN)/python -m tests.chaos --database mariadb --broker rabbitmq --faults 50
	$(BIN)/python -m tests.chaos --database sqlite --broker redis --faults 50
endif

bench: $(BENCH_VENV)/.installed-bench $(VENV)/.installed-dev
	FLOWER_PYTHON=$(BIN)/python $(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

demo: $(VENV)/.installed
	@exec $(BIN)/python examples/demo/run.py $(if $(SECONDS),--seconds $(SECONDS))

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[flower]"
	@touch $@

# Dependency groups need pip 25.1.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable . --group dev
	@touch $@ $(VENV)/.installed

$(BENCH_VENV)/.installed-bench: pyproject.toml
	test -x $(BENCH_VENV)/bin/pip || $(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet "pip>=25.1"
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable . --group bench
	@touch $@
