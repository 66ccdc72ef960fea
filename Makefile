# Every target sets up what it needs in .venv. See docs/building.md.
PYTHON ?= python3
VENV ?= .venv
# Another version needs its own VENV.
TENSORFLOW ?= 2.22
BIN := $(VENV)/bin
CXX_SOURCES = $(shell git ls-files '*.cc' '*.h' '*.cu' '*.cuh')
BAZEL_SOURCES = $(shell git ls-files '*BUILD' '*.bzl' '*WORKSPACE')
PYTEST = $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
BUILDIFIER = $$($(BIN)/python tools/toolchain.py buildifier)/bin/buildifier
# pip compiles no bytecode here, so Python must, or each import of TensorFlow takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-tensorflow-cpu test-install fuzz compile-gpu-check bench build \
  lint format clean

demo: build
	$(BIN)/python flexops_command.py demo

test: build $(VENV)/.test
	build/bin/bazel build //tests/gpu:all
	$(PYTEST) $(ARGS)

# The same library and tests, with tensorflow-cpu in front of the installed TensorFlow.
test-tensorflow-cpu: build $(VENV)/.test $(VENV)/tensorflow-cpu
	PYTHONPATH=$(VENV)/tensorflow-cpu $(BIN)/python -c \
	  'import tensorflow as tf; assert not tf.test.is_built_with_cuda()'
	PYTHONPATH=$(VENV)/tensorflow-cpu $(PYTEST) --ignore tests/gpu/test_emulator.py $(ARGS)

test-install:
	PYTHON=$(PYTHON) tools/check_installs.sh

# Needs a CUDA build, whose kernels it links.
compile-gpu-check: build
	KERNEL_OBJECTS=$$(find bazel-bin/cc/kernels -name '*.pic.o' ! -path '*_avx*') \
	  NVCC=$$($(BIN)/python tools/toolchain.py cuda)/bin/nvcc ARCH=sm_90 benchmarks/gpu/run --build

test-slow: build $(VENV)/.test
	$(BIN)/python -m pytest -m slow $(ARGS)

fuzz: $(VENV)/.demo
	PYTHON=$(BIN)/python ./configure.sh
	rm -rf build/sanitize && tools/build_library.sh build/sanitize sanitize
	$(BIN)/python -m tests.fuzz build/sanitize/*.so $(ARGS)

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
	$(BIN)/python -m pip install --quiet --no-compile --group $* 'tensorflow==$(TENSORFLOW).*'
	touch $@

$(VENV)/tensorflow-cpu: $(VENV)/.demo
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --no-deps --target $@ \
	  'tensorflow-cpu==$(TENSORFLOW).*'
	touch $@
