PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Engines and clean environments for `make test-runners` and `make bench`.
# They are large, and kept between runs.
export DPBEAM_TOOLS ?= $(HOME)/.cache/dpbeam-tools

# These synthesize whole tables, and judge the rows as a researcher would.
QUALITY := $(patsubst %,tests/local/test_%.py,databases forms found_rules likeness people \
    public_data rules sequences slopes surveys tails)

.PHONY: install demo test test-quality test-services test-audit lint test-runners bench constraints clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[analyze,aws,delta,demo,dev,postgres,study]'
	touch $@

demo: install
	$(BIN)/dpbeam demo --overwrite

test: install
	$(BIN)/pytest -q -n 2 --ignore tests/audit --ignore tests/services $(QUALITY:%=--ignore %)

test-quality: install
	$(BIN)/pytest -q -n 2 $(QUALITY)

test-services: install
	$(BIN)/pytest -q -n 2 tests/services

test-audit: install
	$(BIN)/pytest -q -n 2 tests/audit

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Prism listens on every interface, so the engines run where loopback is the only one.
test-runners: install
	$(BIN)/python -m tests.runners.fetch
	$(BIN)/pytest -q -m runners -n 2 tests/runners/test_installs.py
	unshare --map-root-user --net --mount sh -c \
	    'ip link set lo up && $(BIN)/pytest -q -m runners -n 2 --ignore tests/runners/test_installs.py tests/runners'

# Hours, nearly all of them the peers'. It resumes. For a part: make bench SIDE='--tools dpbeam'
bench: install
	$(BIN)/python -m benchmarks.speed $(SPEED)
	$(BIN)/python -m benchmarks.side_by_side $(SIDE)

constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf $(VENV) build dist demo *.egg-info
