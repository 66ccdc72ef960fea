import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx

pytest.register_assert_rewrite("tests.helpers")

from tests.helpers import ROOT, SIMD_LEVELS, dtype_policy  # noqa: E402

# Several processes share a GPU, and each would otherwise take all its memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def _on_cpu(level, monkeypatch):
    monkeypatch.setenv("FLEXOPS_SIMD", level)
    try:
        fx.simd_level()
    except ValueError:
        pytest.skip(f"this CPU lacks {level}")
    return tf.device("/CPU:0")


@contextlib.contextmanager
def _on_gpu():
    if not fx.built_with_cuda():
        pytest.skip("built without CUDA")
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees no GPU")
    with tf.device("/GPU:0"):
        # TensorFlow would fall back to the CPU in silence.
        assert fx.knn([[0.0]], 1).indices.backing_device.endswith("GPU:0")
        yield


@pytest.fixture(params=[*SIMD_LEVELS, "gpu"])
def backend(request, monkeypatch):
    """Runs a test on each implementation of the kernels."""
    with _on_gpu() if request.param == "gpu" else _on_cpu(request.param, monkeypatch):
        yield request.param


@pytest.fixture(params=SIMD_LEVELS)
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
