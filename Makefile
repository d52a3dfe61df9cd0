# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
NATIVE := $(shell find csrc cmake -type f -not -name '*.pyc') CMakeLists.txt
CXX_SOURCES := $(filter %.cpp %.h,$(NATIVE))

export ORT_DISABLE_TELEMETRY := 1
export PATH := $(BIN):$(PATH)

.PHONY: build test lint format demo clean

build: $(VENV)/built

$(VENV)/ready: requirements-dev.txt
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

$(VENV)/built: $(VENV)/ready pyproject.toml $(NATIVE)
	@echo "Building the extension. The first build takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation --editable . \
		-Cbuild-dir=build/dev -Ccmake.define.WARNINGS_AS_ERRORS=ON
	touch $@

test: build
	$(BIN)/pytest --numprocesses=auto --quiet

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/ready
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(CXX_SOURCES)

demo: build
	$(BIN)/python -m models.demo $(if $(MODEL),"$(MODEL)")

clean:
	rm -rf $(VENV) build dist
