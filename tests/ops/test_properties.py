"""Random shapes and types, the same ones on every run."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.helpers import (
    FEATURE_TYPES,
    POSITION_TYPES,
    REDUCTIONS,
    check_conv,
    check_group,
    check_knn,
    check_pool,
    conv_inputs,
    normal,
    random_lists,
)

pytestmark = pytest.mark.usefixtures("backend")
seeded = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
rngs = st.integers(0, 999).map(np.random.default_rng)
sizes, widths, dims = st.integers(0, 70), st.integers(0, 12), st.integers(1, 12)
feature_types, position_types = st.sampled_from(FEATURE_TYPES), st.sampled_from(POSITION_TYPES)


@seeded
@given(st.data(), dims, st.integers(1, 40), position_types, st.none() | st.floats(0, 10))
def test_knn_on_any_floats(data, dims, k, dtype, radius):
    clouds = arrays(dtype, st.tuples(sizes, st.just(dims)))
    check_knn(data.draw(clouds), k, data.draw(st.none() | clouds), radius)


@seeded
@given(rngs, st.integers(0, 300), dims, st.integers(1, 300), position_types, st.integers(0, 3))
def test_knn_with_ties(rng, n, dims, k, dtype, decimals):
    check_knn(normal(rng, (n, dims), dtype).round(decimals), k)


@seeded
@given(
    rng=rngs,
    transpose=st.booleans(),
    normalize=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "n": sizes,
            "m": st.none() | sizes,
            "k": widths,
            "dims": dims,
            "channels": st.tuples(sizes, sizes),
            "dtype": feature_types,
            "position_type": position_types,
        }
    ),
)
def test_convolution(rng, transpose, normalize, options):
    inputs = conv_inputs(rng, **options, transpose=transpose)
    inputs["positions"][rng.random(options["n"]) < 0.1] = np.nan
    check_conv(inputs, transpose, normalize)


@seeded
@given(rngs, sizes, sizes, widths, sizes, feature_types, st.sampled_from(REDUCTIONS))
def test_pooling_and_grouping(rng, n, m, k, channels, dtype, reduction):
    features, neighbors = normal(rng, (n, channels), dtype), random_lists(rng, (m, k), n)
    check_pool(features, neighbors, reduction)
    check_group(features, neighbors)
