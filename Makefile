# Every target sets up what it needs in .venv. See docs/building.md.
PYTHON ?= python3
VENV ?= .venv
# Another version needs its own VENV.
TENSORFLOW ?= 2.22
BIN := $(VENV)/bin
CXX_SOURCES = $(shell git ls-files '*.c' '*.cc' '*.h' '*.cu' '*.cuh')
BAZEL_SOURCES = $(shell git ls-files '*BUILD' '*.bzl' '*WORKSPACE')
OLDEST := $(VENV)/oldest
PARALLEL = -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
PYTEST = $(BIN)/python -m pytest $(PARALLEL)
TOOL = $(BIN)/python tools/toolchain.py
BUILDIFIER = $$($(TOOL) buildifier)/bin/buildifier
# What depends most on the versions of Keras, NumPy, Dask and the file libraries, and a call of every op.
OLDEST_TESTS = tests/cli/test_command.py::test_predict_changes_only_the_classes_and_evaluate_agrees \
  tests/segmentation/test_cluster.py::test_a_scheduler_that_dies_is_named \
  tests/models tests/layers/test_layers.py tests/test_stored_formats.py tests/test_library.py \
  $(patsubst %,tests/io/test_%.py,every_format las ply_pcd text arrays e57 interrupted) \
  tests/segmentation/test_units.py tests/segmentation/test_progress.py tests/ops/test_raw_ops.py \
  tests/ops/test_xla.py::test_results_and_gradients_agree
# pip compiles no bytecode here, so Python must, or each import of TensorFlow takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-tensorflow-cpu test-oldest test-install wheel fuzz \
  compile-gpu-check bench accuracy builtin build docs lint format clean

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

test-oldest: build $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest $(PARALLEL) $(or $(ARGS),$(OLDEST_TESTS))

# WHEEL may name one that `make wheel` has built, which saves building another.
test-install: $(VENV)/.packaging $(if $(WHEEL),,wheel)
	PYTHON=$(PYTHON) tools/check_installs.sh $(BIN) $(or $(WHEEL),dist/*.whl) $(ARGS)

# By way of the sdist, in pip's isolated build, so this is also what a user's install does.
wheel: $(VENV)/.packaging
	rm -rf dist build/wheel
	$(BIN)/python -m build --quiet --sdist --no-isolation --skip-dependency-check
	FLEXOPS_CUDA=1 $(BIN)/python -m pip wheel --no-deps --no-cache-dir --wheel-dir build/wheel \
	  $(if $(filter 2.22,$(TENSORFLOW)),,--no-build-isolation) dist/*.tar.gz
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --plat manylinux_2_27_x86_64 --only-plat \
	  --exclude 'libtensorflow_*' --wheel-dir dist build/wheel/*.whl

# Needs a CUDA build, whose kernels it links.
compile-gpu-check: build
	KERNEL_OBJECTS=$$(find bazel-bin/cc/kernels -name '*.pic.o' ! -path '*_avx*') \
	  NVCC=$$($(TOOL) cuda)/bin/nvcc CXX=$(CURDIR)/build/bin/g++ ARCH=sm_90 benchmarks/gpu/run --build

test-slow: build $(VENV)/.test
	$(BIN)/python -m pytest -m slow $(ARGS)

fuzz: $(VENV)/.demo
	rm -rf build/sanitize
	$(BIN)/python tools/build_library.py build/sanitize --config sanitize
	$(BIN)/python -m tests.fuzz build/sanitize/*.so $(ARGS)

bench: build $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

accuracy: build $(VENV)/.bench
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

builtin: build
	PYTHONPATH=. $(BIN)/python tools/train_builtin.py $(ARGS)

build: $(VENV)/.demo
	$(BIN)/python tools/build_library.py tf_flexops

docs: build $(VENV)/.docs
	PYTHONPATH=. $(BIN)/python tools/build_reference.py out/reference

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
	-[ ! -x build/bin/bazel ] || build/bin/bazel clean --expunge
	rm -rf build dist out .bazelrc.configured tf_flexops/*.so tf_flexops/cuda_failure.txt

# Dependency groups need pip 25.1.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(addprefix $(VENV)/.,demo test bench docs lint packaging): $(VENV)/.%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-compile --group $* 'tensorflow==$(TENSORFLOW).*'
	touch $@

$(VENV)/tensorflow-cpu: $(VENV)/.demo
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --no-deps --target $@ \
	  'tensorflow-cpu==$(TENSORFLOW).*'
	touch $@

# Python 3.10 and the lowest version of all that we declare, with tensorflow-cpu.
$(OLDEST)/.installed: pyproject.toml tools/dependencies.txt $(OLDEST)/bin/python
	$(BIN)/uv venv --quiet --clear --python $$($(TOOL) oldest-python)/bin/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
	  --requirements tools/dependencies.txt --group cli --group cluster --group runner \
	  'tensorflow-cpu==$(TENSORFLOW).*'
	touch $@

# A link into the cache, which may have been deleted.
$(OLDEST)/bin/python: | $(VENV)/.packaging ;
