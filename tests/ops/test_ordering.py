"""The spatial order, on which the results of stored networks depend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import normal, position_types
from tests.ops.geometry_references import awkward_cloud
from tf_flexops.ops._ordering import spatial_order


def naive_order(points):
    real = references.is_real(points)
    halves = points[real] / 2
    offsets = halves - halves.min(0, initial=np.inf)
    cells = np.int64(offsets / (offsets.max(initial=0) or 1) * (2**16 - 1))
    codes = np.full(len(points), 2**48)
    codes[real] = sum(((cells >> bit & 1) @ [4, 2, 1]) << 3 * bit for bit in range(16))
    return np.argsort(codes, kind="stable").astype(np.int32)


def check(points):
    order, ranks = spatial_order(points)
    assert_array_equal(order.numpy(), naive_order(points), strict=True)
    assert_array_equal(ranks, np.argsort(order))


def test_the_last_axis_changes_fastest_and_padding_comes_last(device):
    points = np.float32([[np.nan, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])
    assert spatial_order(points).order.numpy().tolist() == [4, 3, 2, 1, 0]


@position_types
@pytest.mark.parametrize("n", [0, 1, 16, 17, 1000, 40_000])
def test_ties_duplicates_and_holes(backend, rng, position_type, n):
    check(normal(rng, (n, 3), position_type))
    check(awkward_cloud(rng, n, 3, position_type))


def test_extreme_clouds(backend, rng):
    check(normal(rng, (500, 3), "float64") + np.array([770_500, 6_277_500, 0]))
    check(rng.uniform(-3e38, 3e38, (500, 3)).astype(np.float32))
    check(np.float32([*normal(rng, (500, 3)), [1e4, 0, 0]]))
    check(np.ones((50, 3)))
    check(np.full((50, 3), np.nan))


def test_each_cloud_is_ordered_as_on_its_own(backend, rng):
    clouds = [normal(rng, (n, 3)) * n + n for n in (0, 300, 1, 0, 300, 17)]
    points, splits = fx.pack(clouds)
    order, ranks = spatial_order(points, splits)
    alone = [naive_order(cloud) + int(start) for cloud, start in zip(clouds, splits, strict=False)]
    assert_array_equal(order, np.concatenate(alone))
    assert_array_equal(ranks, np.argsort(order))
    order, ranks = spatial_order(np.stack(clouds[1::3]))
    assert_array_equal(order, [naive_order(cloud) for cloud in clouds[1::3]])
    assert_array_equal(ranks, np.argsort(order))
