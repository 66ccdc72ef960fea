"""Every raw op in a long run, from many threads, and on an older CPU."""

import dataclasses
import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tests.fuzz.calls import valid_calls
from tests.helpers import ROOT, run_python
from tests.ops.emulated_calls import results_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def calls():
    return valid_calls(10) + valid_calls(2, "large")


def assert_same_results(actual, expected, call):
    for left, right in zip(actual, expected, strict=True):
        # NaN has many bit patterns, and an emulator need not choose the same.
        same = (left == right) | (left != left) & (right != right)
        assert (left.dtype, left.shape, np.all(same)) == (right.dtype, right.shape, True), str(call)


def test_calls_leak_nothing(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # so that tensors come from malloc
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")  # which counts as in use
    figures = json.loads(run_python("-m", "tests.ops.leaks"))
    assert figures["planted"] >= 2**20
    # One op that lost malloc's smallest block on each call would lose about 1,000 bytes in each
    # thousand calls. The median passes over a block of 8 KB that the process takes once.
    assert np.median(figures["each 1,000 calls"]) < 500, figures
    assert sum(figures["each 1,000 calls"]) < 2**15, figures
    # TensorFlow itself keeps about 1 KB of every error that it raises. The output is 256 KB.
    assert figures["each refusal"] < 2000, figures


def test_eight_threads_at_once(simd_level, calls):
    expected = [*map(results_of, calls)]
    together = threading.Barrier(8)

    def work(thread):
        # Half go in step, and so share each op's kernel object. The others mix ops.
        order = np.arange(len(calls))
        order = np.random.default_rng(thread).permutation(order) if thread % 2 else order
        together.wait()
        with tf.device("/CPU:0"):
            for i in order:
                assert_same_results(results_of(calls[i]), expected[i], calls[i])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def without_subnormal_features(call):
    """A real CPU flushes them in a maximum, and QEMU does not."""
    features = call.inputs.get("features")
    if call.op != "flexops_flex_pool" or not isinstance(features, np.ndarray):
        return call
    features = features.copy()
    features[np.abs(features) < ml_dtypes.finfo(features.dtype).smallest_normal] = 0
    return dataclasses.replace(call, inputs=call.inputs | {"features": features})


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
def test_a_cpu_with_avx_but_no_avx2(calls, tmp_path, monkeypatch):
    """It must choose the baseline kernels, which the other tests hold to the references."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("FLEXOPS_SIMD", raising=False)
    calls = [*map(without_subnormal_features, calls)]
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    command = [
        "qemu-x86_64",
        "-cpu",
        "SandyBridge",
        sys.executable,
        "-m",
        "tests.ops.emulated_calls",
    ]
    command += [tmp_path / "calls", tmp_path / "results"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    level, results = pickle.loads((tmp_path / "results").read_bytes())
    assert level == "baseline"
    monkeypatch.setenv("FLEXOPS_SIMD", "baseline")
    with tf.device("/CPU:0"):
        for call, emulated in zip(calls, results, strict=True):
            assert_same_results(emulated, results_of(call), call)
