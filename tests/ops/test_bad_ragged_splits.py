"""A RaggedTensor that was made without validation can hold any row splits."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_same
from tests.ops.cases import CASES, SPLITS_SUFFIX

RAGGED_ARGUMENTS = [
    (name, key.removesuffix(SPLITS_SUFFIX))
    for name, calls in CASES.items()
    for key in calls.inputs(np.random.default_rng(0), 9, "float32")
    if key.endswith(SPLITS_SUFFIX)
]


@pytest.mark.parametrize(("name", "key"), RAGGED_ARGUMENTS)
def test_bad_splits_are_refused_or_change_no_value(simd_level, rng, name, key):
    """An op that only follows indices has no use for the splits of its clouds."""
    calls = CASES[name]
    inputs = calls.inputs(rng, 9, "float32")
    expected, good = calls.output(**inputs), inputs[key + SPLITS_SUFFIX]
    for position in (0, 1, -1):
        for bad in (-1, good[-1] + 1, 2**63 - 1, -(2**63)):
            splits = good.copy()
            splits[position] = bad
            try:
                output = calls.output(**inputs | {key + SPLITS_SUFFIX: splits})
            except tf.errors.InvalidArgumentError as error:
                assert "splits" in error.message  # noqa: PT017
            else:
                assert key != "neighbors"
                assert_same(output, expected)
