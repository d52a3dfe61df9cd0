# Every target sets up what it needs in a local virtual environment. docs/packaging.md lists them.
PYTHON ?= python3
SECONDS ?= 60
VENV := .venv
BIN := $(VENV)/bin
NATIVE := $(shell find csrc cmake -type f -not -name '*.pyc') CMakeLists.txt
CXX_SOURCES := $(filter %.cpp %.h,$(NATIVE)) benchmarks/peaks.cpp examples/transcribe.cpp \
	tests/compiled/host.c tests/emulate/emulate.c
# The wheel is built with these too, so that it reuses what `make build` compiled.
BUILD_SETTINGS := -Cbuild-dir=build/dev -Ccmake.define.WARNINGS_AS_ERRORS=ON
OLDEST_RUNTIME := onnxruntime==1.25.*
# The oldest and the newest that ONNX Runtime supports.
PYTHONS ?= 3.11 3.14
CONDA ?= micromamba

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: build test test-avx2 test-emulated lint lint-quick format demo fuzz build-sanitized sanitize \
	fuzz-sanitized fuzz-files corpus bench bench-cliffs soak wheel test-wheel test-pythons \
	test-source test-libraries clean

build: $(VENV)/built

# OpenVINO goes in without its dependencies, which leaves its telemetry out.
$(VENV)/ready: requirements-dev.txt
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps openvino
	touch $@

$(VENV)/built: $(VENV)/ready pyproject.toml $(NATIVE)
	@echo "Building the extension. The first build takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation --editable . $(BUILD_SETTINGS)
	touch $@

test: build
	$(BIN)/pytest --numprocesses=auto --quiet

KERNEL_TESTS := tests/ops tests/kernels tests/passes tests/test_known_faults.py \
	tests/test_quantized_models.py tests/plan/test_growth.py tests/program/test_weights.py
ROUNDING_TESTS := tests/kernels tests/ops/test_quantized.py tests/passes/test_quantized.py \
	tests/test_quantized_models.py

test-avx2: build
	@if grep -qwE 'avx512f|avx_vnni' /proc/cpuinfo; then \
		ONEDNN_MAX_CPU_ISA=AVX2 $(BIN)/pytest --numprocesses=auto --quiet $(KERNEL_TESTS); \
	else \
		echo "Skipped: this host has no more than AVX2, so make test covers it."; \
	fi

test-emulated: build
	tests/emulate/run $(BIN)/pytest --numprocesses=auto --quiet $(ROUNDING_TESTS) $(ARGS)

lint-quick: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

lint: lint-quick
	find csrc -name '*.cpp' | xargs -P "$$(nproc)" -n 1 \
		$(BIN)/clang-tidy -p build/dev --quiet --extra-arg=-w

format: $(VENV)/ready
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(CXX_SOURCES)

demo: build
	$(BIN)/python -m models.demo $(if $(MODEL),"$(MODEL)")

fuzz: build
	$(BIN)/python -m tests.fuzz --seconds $(SECONDS) $(ARGS)

# Python is not built with the sanitizers, so their runtime must be loaded first, and libstdc++ with
# it, or it cannot intercept exceptions. Python never frees all, so leaks are not looked for.
SANITIZED = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	.venv-sanitize/bin/python

build-sanitized:
	$(MAKE) build VENV=.venv-sanitize \
		BUILD_SETTINGS="-Cbuild-dir=build/sanitize -Ccmake.define.SANITIZE=ON"

fuzz-sanitized: build-sanitized
	$(SANITIZED) -m tests.fuzz --seconds $(SECONDS) $(ARGS)

fuzz-files: build-sanitized
	$(SANITIZED) -m tests.compiled.fuzz --seconds $(SECONDS) $(ARGS)

# pytest must not capture the descriptors, or a report would die with the process.
sanitize: build-sanitized
	$(SANITIZED) -m pytest --numprocesses=auto --quiet --capture=sys \
		--ignore=tests/benchmarks --ignore=tests/examples $(ARGS)

.venv-corpus/ready: requirements-corpus.txt
	$(PYTHON) -m venv .venv-corpus
	.venv-corpus/bin/pip install --quiet -r requirements-corpus.txt
	touch $@

corpus: .venv-corpus/ready
	.venv-corpus/bin/python -m models.make_corpus "$(or $(CORPUS),build/corpus)"

# A CORPUS that is given is used as it is.
bench: build $(if $(CORPUS),,corpus)
	$(BIN)/python -m benchmarks "$(or $(CORPUS),build/corpus)" $(ARGS)

bench-cliffs: build
	$(BIN)/python -m benchmarks.cliffs $(ARGS)

soak: build $(if $(CORPUS),,corpus)
	$(BIN)/python -m benchmarks.soak "$(or $(CORPUS),build/corpus)" $(ARGS)

wheel: build
	rm -rf build/unchecked dist
	$(BIN)/python -m build --no-isolation --sdist --outdir dist
	$(BIN)/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/unchecked . \
		$(BUILD_SETTINGS)
	$(BIN)/auditwheel repair --wheel-dir dist build/unchecked/*.whl
	$(BIN)/python cmake/archive_libraries.py dist/*.whl

# $(call try,NAME,REQUIREMENTS,TESTS) runs tests in a new environment that holds nothing else.
define try
$(PYTHON) -m venv --clear build/try-$(1)
build/try-$(1)/bin/pip install --quiet pytest pytest-xdist xxhash $(2)
build/try-$(1)/bin/pytest --numprocesses=auto --quiet -m "" $(3)
endef

# The adapter leans on ONNX Runtime's private Python layer, and compiling on how that saves a model,
# so they are tried on both releases too.
INSTALLED_TESTS := tests/package/test_installed.py tests/test_adapter.py tests/compiled/test_hosts.py \
	tests/compiled/test_kept.py tests/tools/commands/test_compile.py

test-wheel: wheel
	$(call try,oldest,dist/*.whl "$(OLDEST_RUNTIME)",$(INSTALLED_TESTS))
	$(call try,newest,dist/*.whl,$(INSTALLED_TESTS) tests/package/test_distributions.py)

test-pythons:
	for version in $(PYTHONS); do \
		place=build/python-$$version; \
		test -d $$place || $(CONDA) create --yes --quiet --prefix ./$$place \
			--override-channels --channel conda-forge python=$$version || exit; \
		$(MAKE) test test-wheel PYTHON=$$place/bin/python VENV=$$place/venv \
			BUILD_SETTINGS=-Cbuild-dir=$$place/build || exit; \
	done

test-source: wheel
	$(call try,git,"git+file://$(CURDIR)",$(INSTALLED_TESTS))
	$(call try,sdist,dist/*.tar.gz,$(INSTALLED_TESTS))

test-libraries: wheel
	$(call try,libraries,dist/*.whl -r requirements-libraries.txt,\
		tests/package/test_beside_pytorch.py tests/examples/test_libraries.py)

clean:
	rm -rf .venv .venv-corpus .venv-sanitize build dist
