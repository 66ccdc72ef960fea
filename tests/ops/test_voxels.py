import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_close, feature_types, normal, position_types, with_gradients
from tests.ops import geometry_references as naive
from tests.ops.geometry_references import awkward_cloud

Invalid = tf.errors.InvalidArgumentError


def check(points, size, features=None):
    voxels = fx.voxel_downsample(points, size, features=features)
    inverse = naive.voxel_of_each_point(points, size)
    assert_array_equal(voxels.inverse.numpy(), inverse, strict=True)
    splits = np.int64([0, inverse.max(initial=-1) + 1])
    assert_array_equal(voxels.row_splits.numpy(), splits, strict=True)
    assert voxels.points.dtype == points.dtype
    # Each mean on its own scale, which an outlier must not set.
    scale = naive.voxel_means(np.abs(points), inverse)
    error = np.abs(voxels.points - naive.voxel_means(points, inverse).astype(points.dtype))
    assert np.all(error <= 4 * np.finfo(points.dtype).eps * scale + np.finfo(points.dtype).tiny)
    if features is None:
        assert voxels.features is None
    else:
        assert_close(voxels.features, naive.voxel_means(features, inverse), features.dtype.name)
    return voxels


@position_types
@pytest.mark.parametrize("dims", [1, 2, 3, 5, 70])
def test_ties_duplicates_and_holes(backend, rng, position_type, dims):
    for size in (0.3, 1, 2, 100, np.inf):
        check(awkward_cloud(rng, 300, dims, position_type), size)


@feature_types
@pytest.mark.parametrize("channels", [0, 1, 3, 4, 17, 64])
def test_features(backend, rng, dtype, channels):
    points, features = awkward_cloud(rng, 200), normal(rng, (200, channels), dtype)
    features[0] = np.nan  # of a point that is in no voxel
    check(points, 3, features)


@pytest.mark.parametrize("last", [0, 1e9], ids=["short keys", "long keys"])
def test_many_voxels(backend, rng, last):
    points, splits = normal(rng, (70_000, 3)), [0, 32_768, 32_768, 40_001, 70_000]
    points[::13], points[-1] = np.nan, last
    voxels = fx.voxel_downsample(points, 0.1, row_splits=splits)
    cloud = np.float32(np.repeat(range(4), np.diff(splits)))
    inverse = naive.voxel_of_each_point(np.c_[points, cloud], 0.1)
    assert_array_equal(voxels.inverse, inverse)
    sums = [np.bincount(inverse + 1, np.nan_to_num(axis))[1:] for axis in points.T]
    means = np.transpose(sums / np.bincount(inverse + 1)[1:])
    assert_close(voxels.points[:-1], means[:-1], "float32")  # the last would set the scale
    assert_close(voxels.points[-1], means[-1], "float32")


@position_types
def test_map_coordinates_and_outliers(backend, rng, position_type):
    points = (rng.normal(size=(400, 3)) * 2 + [-770_500, 6_277_500, 0]).astype(position_type)
    check(points, 1.5)
    points = normal(rng, (400, 3), position_type)
    points[[5, 50, 60, 70]] = [[1e7, 0, 0], [-1e7, 1e7, 1e7], [3e38, 0, 0], [0, -3e38, 0]]
    check(points, 0.5)
    check(points, 1e-9)


@position_types
@pytest.mark.parametrize(("dims", "bits"), [(1, 23), (2, 23), (3, 21)])
def test_cells_at_the_ends_of_a_short_key(backend, position_type, dims, bits):
    """Each axis has that many bits, around the first point's cell. Farther cells must not wrap."""
    for reach in 2 ** (bits - 1) + np.array([-1, 0, 1, 2 ** (bits - 1)]):
        for steps in ([0, 1, reach], [0, 1, -reach], [0, -1, reach, -reach]):
            cells = np.array(list(itertools.product(steps, repeat=dims)), position_type)
            voxels = fx.voxel_downsample(np.tile(cells + 7, (2, 1)), 1)
            assert_array_equal(voxels.inverse, np.tile(np.arange(len(cells)), 2))


def test_many_clouds_in_the_same_cells(backend, rng):
    points = np.tile(awkward_cloud(rng, 5), (9000, 1))
    voxels = fx.voxel_downsample(points, 3, row_splits=np.arange(9001) * 5)
    alone = naive.voxel_of_each_point(points[:5], 3)
    splits = np.arange(9001) * (alone.max() + 1)
    assert_array_equal(voxels.row_splits, splits)
    assert_array_equal(voxels.inverse, np.where(alone < 0, -1, alone + splits[:-1, None]).ravel())


def test_cells_either_side_of_zero(backend):
    voxels = fx.voxel_downsample(np.float32([[0], [-0.0], [-1e-45], [-1], [0.99], [1]]), 1)
    assert voxels.inverse.numpy().tolist() == [0, 0, 1, 1, 0, 2]


def test_a_crowded_voxel_keeps_its_precision(backend):
    points = np.full((100_000, 3), 6_277_500.5, np.float32)
    voxels = fx.voxel_downsample(points, 10, features=np.ones((100_000, 1), np.float16))
    assert_array_equal(voxels.points, points[:1])
    assert_array_equal(voxels.features, [[1]])


def test_packed_equals_each_cloud_alone(backend, rng):
    clouds = [awkward_cloud(rng, n) for n in (0, 50, 0, 1, 200, 50)]
    points, splits = fx.pack(clouds)
    voxels = fx.voxel_downsample(points, 3, features=2 * points, row_splits=splits)
    alone = [check(cloud, 3) for cloud in clouds]
    means, mean_splits = fx.pack([x.points for x in alone])
    assert_array_equal(voxels.points, means)
    assert_array_equal(voxels.features, 2 * means)
    assert_array_equal(voxels.row_splits, mean_splits)
    shifted = [
        np.where(x.inverse < 0, -1, x.inverse + int(first))
        for x, first in zip(alone, mean_splits, strict=False)
    ]
    assert_array_equal(voxels.inverse, np.concatenate(shifted))


def test_no_clouds(backend):
    voxels = fx.voxel_downsample(np.zeros((0, 3)), 1, row_splits=[0])
    assert (voxels.points.shape, voxels.row_splits.numpy().tolist()) == ((0, 3), [0])


def test_gradient_skips_holes(backend):
    points = np.float32([[0.1], [np.nan], [0.2], [5]])
    _, grads = with_gradients(
        lambda points: fx.voxel_downsample(points, 1).points, {"points": points}, [[1.0], [7.0]]
    )
    assert_array_equal(grads["points"], [[0.5], [0], [0.5], [7]])


@pytest.mark.parametrize("size", [0, -1, np.nan])
def test_bad_size(backend, size):
    with pytest.raises(ValueError, match="voxel_size must be above 0"):
        fx.voxel_downsample(np.zeros((2, 3)), size)
    with pytest.raises(ValueError, match="voxel_size must be above 0"):
        fx.layers.VoxelDownsample(size)
    with pytest.raises(Invalid, match="voxel_size must be above 0"):
        fx.voxel_downsample(np.zeros((2, 3)), tf.constant(size))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"voxel_size": 1e-60}, Invalid, "voxel_size must be above 0 in the points' type"),
        ({"voxel_size": [1, 1, 1]}, ValueError, "voxel_size must have shape"),
        ({"points": np.zeros((1, 4, 3))}, ValueError, r"points must have shape \[N, D\]"),
        ({"points": 1.0}, ValueError, r"points must have shape \[N, D\]"),
        ({"features": np.zeros((3, 2))}, ValueError, "features must have shape .* N = 4"),
        ({"features": np.zeros((4, 2), int)}, TypeError, "features must be float"),
        ({"row_splits": [0, 3]}, Invalid, "row_splits must end at"),
        ({"row_splits": [0, 5, 4]}, Invalid, "row_splits must not fall"),
    ],
)
def test_bad_argument(changes, error, message):
    with pytest.raises(error, match=message):
        fx.voxel_downsample(**{"points": np.zeros((4, 3), np.float32), "voxel_size": 1} | changes)
