PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The peers pin older libraries, so they get an environment of their own.
BENCH_VENV ?= .venv-bench
# More workers than cores pays off: most tests wait on other processes.
WORKERS ?= 3
# The tests start thousands of processes, each of which would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

# What `make matrix` runs the tests on: each Celery with its own kombu, and every Flower once.
MATRIX ?= lowest 5.4 5.5 5.6 5.7
PINS_lowest := --constraint build/matrix/lowest.txt
PINS_5.4 := "celery~=5.4.0" "kombu~=5.4.0" "redis<6" "flower~=2.0.1"
PINS_5.5 := "celery~=5.5.0" "kombu~=5.5.0" "flower~=2.1.0"
PINS_5.6 := "celery~=5.6.0" "kombu~=5.6.0"
PINS_5.7 := "celery~=5.7.0" "kombu~=5.7.0"

.PHONY: test matrix lint docs screenshots sql demo chaos bench

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

matrix: $(MATRIX:%=build/matrix/%/.installed)
	@failed=; for set in $(MATRIX); do \
		echo "== $$set"; \
		build/matrix/$$set/bin/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS) || failed="$$failed $$set"; \
	done; test -z "$$failed" || { echo "Failed on:$$failed"; exit 1; }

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

screenshots: $(VENV)/.installed-dev
	$(BIN)/python -m tests.screenshots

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

# Only our own dependencies go to their floors; the test tools are the newest that fit them.
build/matrix/lowest.txt: pyproject.toml | $(VENV)/.installed-dev
	@mkdir -p $(@D) && rm -f $@
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --all-extras --no-deps $< -o $@

build/matrix/%/.installed: build/matrix/lowest.txt Makefile
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable . --group dev $(PINS_$*)
	@touch $@

$(BENCH_VENV)/.installed-bench: pyproject.toml
	test -x $(BENCH_VENV)/bin/pip || $(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet "pip>=25.1"
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable . --group bench
	@touch $@
