"""The convolution's product by bfloat16 dot products, which FLEXOPS_BFLOAT16_DOT turns on."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    both_convolutions,
    cast,
    check_conv,
    conv_inputs,
    convolution,
    normal,
    with_gradients,
)

HAS_INSTRUCTION = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()


@pytest.fixture(params=["emulated", "native"][: 1 + HAS_INSTRUCTION])
def dot_products(request, simd_level, monkeypatch):
    mode = request.param if simd_level == "avx512" else "emulated"
    monkeypatch.setenv("FLEXOPS_BFLOAT16_DOT", mode)


@pytest.mark.usefixtures("dot_products")
@pytest.mark.parametrize("dims", [2, 3])
def test_only_the_moments_are_rounded(rng, dims):
    for channels in [(1, 1), (3, 17), (7, 33), (11, 49), (64, 64), (33, 70)]:
        inputs = conv_inputs(rng, 53, dims=dims, channels=channels, dtype="bfloat16")
        # With whole numbers the moments are exact in float32, and many are ties in bfloat16.
        inputs["positions"] = np.round(20 * inputs["positions"])
        inputs["features"] = cast(rng.integers(-20, 20, (53, channels[0])), "bfloat16")
        inputs["features"][9, -1] = np.nan
        identity = np.eye((dims + 1) * channels[0]).reshape(dims + 1, channels[0], -1)
        moments = references.flex_conv(**inputs | {"theta": identity[:-1], "bias": identity[-1]})
        stacked = cast(np.concatenate([*inputs["theta"], inputs["bias"]]), "float64")
        expected = cast(cast(moments, "bfloat16"), "float64") @ stacked
        assert_close(fx.flex_conv(**inputs), expected, "bfloat16")


@both_convolutions
@pytest.mark.usefixtures("dot_products")
def test_results_and_gradients_are_as_close_as_bfloat16_allows(rng, transpose):
    inputs = conv_inputs(rng, 100, 70, channels=(19, 21), transpose=transpose, dtype="bfloat16")
    expected = references.flex_conv(**inputs, transpose=transpose)
    output_grad = normal(rng, expected.shape, "bfloat16")
    output, grads = with_gradients(convolution(transpose), inputs, output_grad)
    assert_close(output, expected, "bfloat16", computed_in="bfloat16")
    wanted = references.flex_conv_grads(output_grad, **inputs, transpose=transpose)
    for name, grad in grads.items():
        inner = "bfloat16" if name == "features" else "float32"
        assert_close(grad, wanted[name], inputs[name].dtype.name, computed_in=inner, name=name)


@pytest.mark.usefixtures("dot_products")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_other_types_keep_their_precision(rng, dtype):
    check_conv(conv_inputs(rng, dtype=dtype), transpose=False)


@pytest.mark.parametrize(
    ("mode", "message"),
    [("1", "must be native or emulated, got '1'"), ("native", "needs a CPU with AVX512-BF16")],
)
def test_a_mode_that_cannot_run_is_an_error(rng, monkeypatch, mode, message):
    monkeypatch.setenv("FLEXOPS_SIMD", "baseline")
    monkeypatch.setenv("FLEXOPS_BFLOAT16_DOT", mode)
    with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match=message):
        fx.flex_conv(**conv_inputs(rng, dtype="bfloat16"))
