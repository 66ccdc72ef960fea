"""Real scans, and the results of the 2018 Flex-Convolution kernels."""

from functools import partial

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pypcd4 import PointCloud
from scipy.spatial import KDTree

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    both_convolutions,
    check_knn_rows,
    conv_inputs,
    convolution,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("backend")


def read_pcd(path):
    return PointCloud.from_path(path).numpy(("x", "y", "z")).astype(np.float32)


@pytest.fixture(scope="module")
def tile(data):
    return laspy.read(data / "labelled" / "val_77060_627755.laz").xyz


@pytest.fixture(scope="module")
def original(data):
    """The 2018 arrays, with their channels moved last."""
    with np.load(data / "reference" / "flexconv_knn_graph.npz") as file:
        return {
            name: value if name.startswith("knn") or name.endswith(("theta", "bias")) else value.mT
            for name, value in file.items()
        }


def test_map_coordinates_are_exact_in_float64(tile):
    assert tile[:, 1].min() > 6e6
    found = fx.knn(tile, 16)
    assert_allclose(found.distances, KDTree(tile).query(tile, 16)[0], rtol=1e-14)
    check_knn_rows(found, tile, range(0, len(tile), 5000))


def test_convolution_keeps_the_precision_of_map_coordinates(rng, tile):
    inputs = conv_inputs(rng, len(tile), k=8, channels=(2, 2))
    inputs |= {"positions": tile, "neighbors": fx.knn(tile, 8).indices.numpy()}
    assert_close(fx.flex_conv(**inputs), references.flex_conv(**inputs), "float32")


def test_large_scan(data):
    points = laspy.read(data / "scans" / "lone-star.laz").xyz
    points = (points - points.mean(axis=0)).astype(np.float32)
    found = fx.knn(points, 16)
    expected = KDTree(points, balanced_tree=False).query(points[::20], 16)[0]
    assert_allclose(found.distances[::20], expected, rtol=4 * np.finfo(np.float32).eps)
    check_knn_rows(found, points, [0, len(points) - 1])


def test_scan_that_is_half_duplicates(data):
    points = read_pcd(data / "scans" / "room_scan1.pcd")
    found = fx.knn(points, 8)
    assert np.mean(found.distances[:, 1] == 0) > 0.5
    assert_array_equal(found.indices[:, 0], np.arange(len(points)))
    check_knn_rows(found, points, range(0, len(points), 7001))


def test_scan_with_holes_is_as_if_they_were_removed(data):
    points = read_pcd(data / "scans" / "table_scene_mug_stereo_textured.pcd")
    real = references.is_real(points)
    assert np.sum(~real) == 97_920
    indices, distances = map(np.asarray, fx.knn(points, 8))
    without = fx.knn(points[real], 8)
    assert_array_equal(indices[real], np.flatnonzero(real)[without.indices])
    assert_array_equal(distances[real], without.distances)
    assert_array_equal(indices[~real], -1)
    assert_array_equal(distances[~real], np.inf)


def test_2018_knn(original):
    found = fx.knn(original["positions"].astype(np.float32), 4)
    assert_array_equal(found.indices, original["knn_indices"])
    assert_close(found.distances, original["knn_distances"], "float32")


@both_convolutions
def test_2018_convolution(original, transpose):
    prefix = "transpose" if transpose else "conv"
    inputs = {name: original[name] for name in ("features", "theta", "bias")}
    function = partial(
        convolution(transpose), positions=original["positions"], neighbors=original["neighborhood"]
    )
    output, grads = with_gradients(function, inputs, original["output_grad"])
    assert_close(output, original[prefix], "float64")
    for name in inputs:
        assert_close(grads[name], original[f"{prefix}_grad_{name}"], "float64", name=name)


def test_2018_pooling(original):
    output, grads = with_gradients(
        partial(fx.flex_pool, neighbors=original["neighborhood"]),
        {"features": original["features"]},
        original["pool_output_grad"],
    )
    assert_array_equal(output, original["pool"])
    assert_close(grads["features"], original["pool_grad_features"], "float64")
