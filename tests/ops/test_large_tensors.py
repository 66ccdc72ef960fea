"""The tensor ops on more than 2**31 elements. Each test needs up to 9 GB."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("backend")]
C = 1024
N = 2**31 // C + 8


def view(tensor):
    return np.asarray(memoryview(tensor))


@pytest.mark.parametrize("shape", [(N * C,), (N, C)], ids=["line", "columns"])
def test_cumsum(shape):
    sums = view(fx.cumsum(tf.fill(shape, np.float16(2**-14)), reverse=len(shape) == 1))
    if len(shape) == 1:
        assert_array_equal(sums[-2000:], np.arange(2000, 0, -1) * 2.0**-14)
        assert sums[-(2**29)] == 2**15
    else:
        assert_array_equal(sums[-1], np.float16(N * 2.0**-14))


@pytest.mark.parametrize("axis", [0, 1])
def test_one_hot(axis):
    codes = view(fx.one_hot((np.arange(N) - N) % C, C, axis=axis, dtype="uint8"))
    assert_array_equal(codes[-3:, -3:], np.eye(3))
    assert np.count_nonzero(codes) == N


def test_filter_encode():
    x = np.zeros((1, C, 1, N), np.uint8)
    x[0, -3:, 0, -3:] = corner = np.arange(1, 10).reshape(3, 3)
    assert_array_equal(view(fx.filter_encode(x, "OIHW"))[0, 0, -3:, -3:], corner.T)
