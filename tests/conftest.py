import contextlib
import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx

pytest.register_assert_rewrite("tests.helpers")

# Several processes share a GPU, and each would otherwise take all its memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# A shell's background jobs ignore Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

from tests.backends import ABSENT, present  # noqa: E402
from tests.helpers import ROOT, SIMD_LEVELS, dtype_policy  # noqa: E402
from tests.summary import summarize  # noqa: E402

_FILES_OF = {"emulator": "gpu/test_emulator.py", "cuda build": "gpu/test_cuda_build.py"}
collect_ignore = [file for name, file in _FILES_OF.items() if name in ABSENT]
# Workers take files in order, and a long one at the end would leave the others idle.
_FOLDERS_OF_LONG_FILES = {"cli", "segmentation", "gpu", "docs", "examples", "packaging"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name not in _FOLDERS_OF_LONG_FILES)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        names = [
            parameters[name] for name in ("backend", "device", "simd_level") if name in parameters
        ]
        names += [name for name, file in _FILES_OF.items() if item.path.match(file)]
        item.user_properties += [("backend", name) for name in names]


def pytest_collection_finish():
    # Tracing makes many objects, and each collection would walk all of TensorFlow's too.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter, config):
    # Drops what TensorFlow logged while it loaded, which pytest would print after the result.
    with contextlib.suppress(AssertionError):  # an interrupt has ended the capture
        config.pluginmanager.getplugin("capturemanager").read_global_capture()
    summarize(terminalreporter, ABSENT)


def _on_cpu(level, monkeypatch):
    monkeypatch.setenv("FLEXOPS_SIMD", level)
    return tf.device("/CPU:0")


@contextlib.contextmanager
def _on_gpu():
    with tf.device("/GPU:0"):
        # TensorFlow would fall back to the CPU in silence.
        assert fx.knn([[0.0]], 1).indices.backing_device.endswith("GPU:0")
        yield


def _on(backend, monkeypatch):
    return _on_gpu() if backend == "gpu" else _on_cpu(backend, monkeypatch)


@pytest.fixture(params=present(*SIMD_LEVELS, "gpu"))
def backend(request, monkeypatch):
    """Runs a test on each implementation of the kernels."""
    with _on(request.param, monkeypatch):
        yield request.param


@pytest.fixture(params=present(*SIMD_LEVELS)[-1:] + present("gpu"))
def device(request, monkeypatch):
    """Runs a test once on each kind of device, for what lies above the kernels, such as graphs."""
    with _on(request.param, monkeypatch):
        yield request.param


@pytest.fixture(params=present(*SIMD_LEVELS))
def simd_level(request, monkeypatch):
    """Runs a test on each instruction set, for what only the CPU kernels promise."""
    with _on_cpu(request.param, monkeypatch):
        yield request.param


@pytest.fixture
def policy(request):
    """Sets Keras's global policy to the indirect parameter."""
    with dtype_policy(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real scans and reference results, which is not part of the repository."""
    folder = Path(os.environ.get("FLEXOPS_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"no test data in {folder}; set FLEXOPS_DATA")
    return folder
