"""The quick forms of steps on narrow tensors equal the plain ones."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tf_flexops.models import _narrow, _sensor


def test_rows_are_kept_or_filled(rng):
    rows, kept = rng.normal(size=(9, 3)), np.arange(9) % 4 < 2
    rows[2] = np.inf
    assert_array_equal(_narrow.where_rows(kept, rows, -1), np.where(kept[:, None], rows, -1))


@pytest.mark.parametrize("factors", [(1, 1), (0.3048, 0.3048), (1, 0.3048), (0.3048, 1)])
def test_scaling_keeps_the_bits(rng, factors):
    points = rng.normal(size=(9, 3)) * 1e6
    assert_array_equal(
        _narrow.scaled(tf.constant(points), *factors), points * np.repeat(factors, [2, 1])
    )


def test_a_rank_counts_half_of_the_ties(rng):
    levels = np.sort(rng.integers(0, 60, 128)).astype(np.float32)
    values = np.arange(-2, 62, 0.5, np.float32)
    expected = sum(np.searchsorted(levels, values, side) for side in ("left", "right"))
    assert_array_equal(_sensor._twice_the_rank(levels, values), expected)
