"""Running sums, against NumPy and `tf.cumsum`."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import FEATURE_TYPES, assert_same, cast, normal

pytestmark = pytest.mark.usefixtures("backend")
MODES = [{"exclusive": e, "reverse": r} for e in (False, True) for r in (False, True)]


def reference(x, axis, exclusive=False, reverse=False, row_splits=None):
    """NumPy's sums of each segment, in float64 unless `x` is integers."""
    x = np.moveaxis(x if x.dtype.kind == "i" else cast(x, "float64"), axis, 0)
    sums = np.zeros_like(x)
    step = -1 if reverse else 1
    for begin, end in itertools.pairwise([0, len(x)] if row_splits is None else row_splits):
        terms, results = x[begin:end][::step], sums[begin:end][::step]
        if exclusive:
            terms, results = terms[:-1], results[1:]
        np.cumsum(terms, 0, out=results)
    return np.moveaxis(sums, 0, axis)


def exact_terms(rng, shape, dtype="float32"):
    """Their sums are exact in any order, so a result has only its final rounding."""
    return cast(rng.integers(-7, 9, shape, np.int8), dtype)


def check(x, axis, modes=MODES, **splits):
    for mode in modes:
        sums = fx.cumsum(x, axis, **mode, **splits).numpy()
        expected = cast(reference(x, axis, **mode, **splits), x.dtype)
        assert sums.dtype == x.dtype
        assert np.array_equal(sums, expected, equal_nan=True), (x.shape, axis, mode)


@pytest.mark.parametrize("dtype", [*FEATURE_TYPES, "int32", "int64"])
def test_every_axis_of_rank_5(rng, dtype):
    """TFLite's GPU kernel goes wrong along the depth axis of 5-D input."""
    x = exact_terms(rng, (2, 3, 5, 7, 19), dtype)
    for axis in range(-5, 5):
        check(x, axis, MODES if axis >= 0 else MODES[:1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_against_tensorflow(rng, dtype):
    x = cast(100 * rng.normal(size=(3, 2, 40, 1, 2, 3, 21)), dtype)
    # TensorFlow rounds each of up to 40 partial sums, which stay below 4,096.
    slack = 40 * 4096 * np.finfo(dtype).eps if x.dtype.kind == "f" else 0
    for axis, mode in itertools.product((0, 2, 3, -1), MODES):
        assert_allclose(fx.cumsum(x, axis, **mode), tf.cumsum(x, axis, **mode), 0, slack)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_either_side_of_a_vector(rng, dtype):
    for size in [*range(1, 10), 15, 16, 17, 33]:
        x = exact_terms(rng, (size, size), dtype)
        check(x, 0, MODES[1:3])
        check(x, 1, MODES[1:3])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**16,), 0),
        ((2**16 + 1,), 0),
        ((2, 100_003), 1),  # chunks that span two sums
        ((30_000, 3), 1),
        ((50_000, 3), 0),
        ((129, 2049), 0),  # two chunks of two strips
        ((32, 129, 512), 1),  # too many sums to be worth cutting
    ],
)
def test_either_side_of_a_chunk(rng, shape, axis):
    check(exact_terms(rng, shape), axis, MODES[1:3] if np.prod(shape) < 10**6 else MODES[3:])


@pytest.mark.parametrize("shape", [(1, 200_000, 1), (2, 50_000, 3), (3, 300, 520)])
def test_segments(rng, shape):
    x, n = exact_terms(rng, shape), shape[1]
    chunk = max(128, 2**16 // shape[2])
    check(x, 1, MODES[1:3], row_splits=[0, 0, 1, chunk, chunk, n - 1, n, n])
    check(x, 1, MODES[::3], row_splits=[0, 5, n - 5, n])
    check(x, 1, MODES[1:3], row_splits=np.int32([0, *np.sort(rng.integers(0, n, 200)), n]))


def test_empty_segments_cost_nothing_for_their_columns(rng):
    """A visit to each column of each segment would be 2^40 steps."""
    x = exact_terms(rng, (2, 2**20))
    splits = np.zeros(2**20, np.int64)
    splits[-1] = 2
    assert_array_equal(fx.cumsum(x, 0, row_splits=splits), np.cumsum(x, 0))


def test_segments_are_the_rows_of_a_ragged_tensor():
    ragged = tf.ragged.constant([[1, 2, 3], [], [4], [5, 6]])
    sums = fx.cumsum(ragged.values, row_splits=ragged.row_splits)
    assert ragged.with_values(sums).to_list() == [[1, 3, 6], [], [4], [5, 11]]


@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((5000, 9), 0), ((2, 5000), 1)])
def test_16_bit_ones_do_not_stall(shape, axis):
    """Summed in float16 they end at 2,048, and in bfloat16 at 256."""
    assert np.all(np.take(fx.cumsum(np.ones(shape, np.float16), axis), -1, axis) == 5000)
    check(cast(np.ones(shape), "bfloat16"), axis, MODES[:1])


def test_float32_ones_do_not_stall():
    sums = fx.cumsum(tf.ones(2**25))
    assert_array_equal(sums[2**24 + 1 :: 2**10], np.arange(2**24 + 2, 2**25 + 1, 2**10))
    assert sums[-1] == 2**25


@pytest.mark.parametrize("shape", [(150_000,), (40_000, 3)])
def test_float32_is_rounded_once(rng, shape):
    x = rng.random(shape, np.float32)
    assert_allclose(fx.cumsum(x), reference(x, 0), rtol=2.0**-24 * (1 + 1e-4))


def test_a_sum_may_pass_beyond_its_type():
    assert_same(fx.cumsum(np.float16([6e4, 6e4, -6e4])), np.float16([6e4, np.inf, 6e4]))
    assert_same(fx.cumsum(np.float32([3e38, 3e38, -3e38])), np.float32([3e38, np.inf, 3e38]))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_are_exact_and_wrap_around(rng, dtype):
    limits = np.iinfo(dtype)
    check(rng.integers(limits.min, limits.max, 70_000, dtype), 0, MODES[1:3])


@pytest.mark.parametrize("dtype", FEATURE_TYPES)
def test_exclusive_does_not_subtract(dtype):
    assert_same(fx.cumsum(cast([1, np.inf, 1], dtype), exclusive=True), cast([0, 1, np.inf], dtype))


@pytest.mark.parametrize("shape", [(70_000,), (300, 512)])
def test_nan_stays_in_its_segment(rng, shape):
    x = exact_terms(rng, shape)
    x[1], x[-2] = np.nan, np.inf
    check(x, 0, row_splits=[0, 3, len(x) - 3, len(x)])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 2)])
def test_empty(shape):
    for axis, size in enumerate(shape):
        check(np.zeros(shape, np.float32), axis, MODES[:1])
        check(np.zeros(shape, np.float32), axis, MODES[:1], row_splits=[0, size] if size else [0])


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_gradient_is_that_of_tensorflow(rng, mode):
    x, upstream = tf.constant(normal(rng, (3, 20))), tf.constant(exact_terms(rng, (3, 20)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = fx.cumsum(x, -1, **mode), tf.cumsum(x, -1, **mode)
    assert_same(tape.gradient(ours, x, upstream), tape.gradient(theirs, x, upstream))
