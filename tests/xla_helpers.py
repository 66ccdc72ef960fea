"""XLA tests run on the CPU, unless a GPU is visible and FLEXOPS_GPU_XLA is 1."""

import os
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import (
    assert_close,
    assert_same,
    cast,
)

_KINDS = ("CPU", "GPU", "TPU")
CPU, GPU, TPU = (tf.config.PhysicalDevice(f"/physical_device:{kind}:0", kind) for kind in _KINDS)
SPLITS = np.int64([0, 9, 9, 40])


@pytest.fixture(autouse=True)
def xla_device(monkeypatch):
    if os.environ.get("FLEXOPS_GPU_XLA") == "1":
        yield
        return
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: [CPU])
    with tf.device("/CPU:0"):
        yield


def jit(function, *signature):
    return tf.function(function, signature or None, autograph=False, jit_compile=True)


def tensors(values):
    return tf.nest.map_structure(tf.constant, values)


def custom_calls(jitted, *arguments, stage="hlo", **options):
    hlo = jitted.experimental_get_compiler_ir(*arguments)(stage, **options)
    return re.findall(r'custom_call_target="((?:Flexops>|KnnBruteforce)\w*)"', hlo)


def check_exactly(function, *arguments):
    """Every argument is one of the compiled function, so that nothing is folded beforehand."""
    jitted, arguments = jit(function), tensors(arguments)
    assert_same(jitted(*arguments), function(*arguments))
    assert custom_calls(jitted, *arguments)


def assert_agree(actual, expected):
    """XLA may round differently in TensorFlow's own ops."""
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        if right is None:
            assert left is None
        elif right.dtype.is_floating:
            assert_close(left, cast(right, "float64"), right.dtype.name)
        else:
            assert_same(left, right)


def pretend(monkeypatch, flag, present, visible=None):
    monkeypatch.setenv("FLEXOPS_GPU_XLA", flag)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: visible or present)
    monkeypatch.setattr(
        tf.config,
        "list_physical_devices",
        lambda kind=None: [device for device in present if kind in (None, device.device_type)],
    )


def small_network():
    keras.utils.set_random_seed(0)
    positions, layers = keras.Input((None, 3)), fx.layers
    fine = layers.FlexConv(4, "relu")([positions, positions, layers.KNN(4)(positions)])
    kept, _ = layers.Downsample(0.25, "inverse_density")(positions)
    coarse = layers.FlexPool()([fine, layers.KNN(4)([positions, kept])])
    coarse = layers.FlexConvTranspose(2)([coarse, kept, layers.KNN(3)(kept)])
    return keras.Model(positions, layers.KNNInterpolate()([coarse, kept, positions]))
