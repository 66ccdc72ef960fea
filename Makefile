# Every target sets up what it needs in .venv. See docs/building.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CXX_SOURCES = $(shell git ls-files '*.cc' '*.h' '*.cu' '*.cuh')
BAZEL_SOURCES = $(shell git ls-files '*BUILD' '*.bzl' '*WORKSPACE')
BUILDIFIER = $$($(BIN)/python tools/toolchain.py buildifier)/bin/buildifier

.PHONY: demo test test-slow bench build lint format clean

demo: build
	PYTHONPATH=. $(BIN)/python examples/segment_lidar.py --out out/demo

test: build $(VENV)/.test
	$(BIN)/python -m pytest $(ARGS)

test-slow: build $(VENV)/.test
	$(BIN)/python -m pytest -m slow $(ARGS)

bench: build $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

build: $(VENV)/.demo
	PYTHON=$(BIN)/python ./configure.sh
	tools/build_library.sh tf_flexops

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BUILDIFIER) -mode=check -lint=warn $(BAZEL_SOURCES)

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)
	$(BUILDIFIER) -lint=fix $(BAZEL_SOURCES)

clean:
	if [ -x build/bin/bazel ]; then build/bin/bazel clean --expunge; fi
	rm -rf build out .bazelrc.configured tf_flexops/*.so

# Dependency groups need pip 25.1.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(addprefix $(VENV)/.,demo test bench lint): $(VENV)/.%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
