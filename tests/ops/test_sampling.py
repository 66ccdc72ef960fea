import functools
import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from scipy import stats

import tf_flexops as fx
from tests import references
from tests.helpers import normal, position_types, traced
from tests.ops import geometry_references as naive
from tests.ops.geometry_references import awkward_cloud

Invalid = tf.errors.InvalidArgumentError


def inverse_density(points, num_samples, **options):
    return fx.inverse_density_sample(points, num_samples, **{"seed": [1, 2]} | options)


samplers = pytest.mark.parametrize("sample", [fx.farthest_point_sample, inverse_density])


def check_farthest(points, count):
    expected = naive.farthest_point_sample(points, count)
    assert_array_equal(fx.farthest_point_sample(points, count).numpy(), expected, strict=True)


@position_types
def test_farthest_either_side_of_each_tree_level(backend, rng, position_type):
    for n in (1, 2, 8, 9, 16, 17, 64, 65, 256, 257, 512, 513, 4096, 4097, 9000):
        check_farthest(normal(rng, (n, 3), position_type), min(n + 2, 300))


@position_types
@pytest.mark.parametrize("dims", [1, 2, 3, 4, 9, 40])
def test_farthest_with_ties_duplicates_and_holes(backend, rng, position_type, dims):
    check_farthest(awkward_cloud(rng, 700, dims, position_type), 700)


def test_farthest_at_extreme_scales(backend, rng):
    check_farthest(normal(rng, (300, 3), "float64") / 100 + [770_500, 6_277_500, 0], 100)
    for scale in (1e-21, 1e19, 5e37):  # squares that are subnormal, and that overflow
        check_farthest(normal(rng, (300, 3)) * np.float32(scale), 100)


@functools.cache
def large_cloud(kind):
    rng, n = np.random.default_rng(0), 2**18 + 50_000
    points = {
        "uniform": lambda: rng.random((n, 3), np.float32),
        "lattice": lambda: awkward_cloud(rng, n, 2) * 9 + awkward_cloud(rng, n, 2),
        "uneven line": lambda: np.linspace(0, 1, n)[:, None] ** 2,
    }[kind]()
    return points, naive.farthest_point_sample(points, 1500)


@pytest.mark.parametrize(
    "kind",
    ["lattice", *(pytest.param(k, marks=pytest.mark.slow) for k in ("uniform", "uneven line"))],
)
def test_farthest_in_clouds_that_the_cpu_sweeps(backend, kind):
    points, expected = large_cloud(kind)
    assert_array_equal(fx.farthest_point_sample(points, 1500), expected)
    # With a fourth axis, the samples are taken one by one.
    padded = np.pad(points, [(0, 0), (0, 4 - points.shape[1])])
    assert_array_equal(*(fx.farthest_point_sample(x, 60_000) for x in (points, padded)))


@position_types
def test_farthest_in_a_cloud_that_threads_share(backend, rng, position_type):
    clouds = [awkward_cloud(rng, 50, 3, position_type), normal(rng, (40_000, 3), position_type)]
    clouds[1][::9], clouds[1][1:20_000:2] = np.nan, clouds[1][20_000::2]
    points, splits = fx.pack(clouds)
    padded = np.pad(points, [(0, 0), (0, 1)])
    found = (fx.farthest_point_sample(x, [9, 40_000], row_splits=splits) for x in (points, padded))
    assert_array_equal(*found)


def test_all_points_give_a_permutation(backend, rng):
    assert_array_equal(fx.farthest_point_sample(np.ones((300_000, 3)), 300_000), np.arange(300_000))
    points = np.repeat(normal(rng, (5000, 3)), 2, 0)
    for sample in (fx.farthest_point_sample, inverse_density):
        assert_array_equal(np.sort(sample(points, 10_000)), np.arange(10_000))


@pytest.mark.parametrize("counts", [6, [9, 3, 0, 400, 2]])
def test_farthest_packed_equals_each_cloud_alone(backend, rng, counts):
    clouds = [awkward_cloud(rng, n) for n in (5, 0, 7, 300, 1)]
    points, splits = fx.pack(clouds)
    alone = map(naive.farthest_point_sample, clouds, np.broadcast_to(counts, 5))
    expected = [np.where(x < 0, -1, x + first) for x, first in zip(alone, splits, strict=False)]
    found = fx.farthest_point_sample(points, counts, row_splits=splits)
    assert_array_equal(found, np.concatenate(expected))


@samplers
def test_dense_batch_equals_packed(backend, rng, sample):
    batch = awkward_cloud(rng, 120).reshape(3, 40, 3)
    dense = sample(batch, 38).numpy()
    packed = sample(batch.reshape(-1, 3), 38, row_splits=[0, 40, 80, 120])
    assert_array_equal(np.where(dense < 0, -1, dense + [[0], [40], [80]]).ravel(), packed)  # noqa: RUF005
    assert_array_equal(sample(batch[0], 38), dense[0])
    for cloud, indices in zip(batch, dense, strict=True):
        real = np.flatnonzero(references.is_real(cloud))
        assert_array_equal(np.sort(indices[: len(real)]), real)
        assert_array_equal(indices[len(real) :], -1)


@samplers
def test_empty(backend, sample):
    for shape, count in [((0, 3), 2), ((2, 0, 3), 3), ((0, 5, 3), 2), ((2, 5, 3), 0)]:
        assert_array_equal(
            sample(np.zeros(shape), count), np.full((*shape[:-2], count), -1, np.int32), strict=True
        )
    assert sample(np.zeros((0, 3)), 4, row_splits=[0]).shape == (0,)
    assert_array_equal(sample(np.zeros((0, 3)), [1, 2], row_splits=[0, 0, 0]), [-1] * 3)


@samplers
def test_static_shapes_and_tensor_counts(backend, rng, sample):
    inputs = {"points": normal(rng, (2, 9, 3))}
    assert traced(lambda points: sample(points, 4), inputs, "rank").output_shapes == [None, 4]
    inputs["num_samples"] = np.array(4)
    function = traced(sample, inputs, "nothing")
    assert_array_equal(function(inputs), sample(**inputs))
    packed = {"points": normal(rng, (9, 3)), "row_splits": np.int64([0, 4, 9])}
    for counts, total in [(3, 6), ([1, 4], 5)]:
        function = traced(lambda n=counts, **x: sample(num_samples=n, **x), packed, "shape")
        assert function.output_shapes == [total]


def test_inverse_density_draws_in_proportion_and_without_replacement(backend):
    cloud, draws = np.float32([[0], [1], [3], [7], [20]]), 20_000
    weights = references.knn(cloud, 3)[1].sum(1).astype(float)
    share = weights / weights.sum()
    pairs = inverse_density(np.broadcast_to(cloud, (draws, 5, 1)), 2, k=3).numpy()
    orders = list(itertools.permutations(range(5), 2))
    counts = np.array([(pairs == order).all(1).sum() for order in orders])
    expected = draws * np.array([share[i] * share[j] / (1 - share[i]) for i, j in orders])
    assert stats.chisquare(counts, expected).pvalue > 0.01
    assert stats.chisquare(counts).pvalue < 1e-9  # so the test can tell


def test_inverse_density_leaves_padding_out_and_does_not_underflow(backend, rng):
    points = normal(rng, (40, 3))
    assert_array_equal(inverse_density(points, 40, k=50), inverse_density(points, 40, k=40))
    assert_array_equal(inverse_density(points * 2**-30, 40), inverse_density(points, 40))


def test_inverse_density_takes_weightless_points_last(backend, rng):
    points = np.concatenate([np.zeros((10, 3)), rng.normal(size=(10, 3))])
    assert_array_equal(inverse_density(points, 20)[10:], np.arange(10))


def test_the_seed_decides(backend, rng):
    points = normal(rng, (100, 3))
    first = inverse_density(points, 20)
    assert_array_equal(inverse_density(points, 20, seed=tf.constant([1, 2])), first)
    assert not np.array_equal(inverse_density(points, 20, seed=[1, 3]), first)
    with pytest.raises(ValueError, match=r"seed must have shape \[2\]"):
        inverse_density(points, 20, seed=7)


@samplers
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"num_samples": -1}, ValueError, "num_samples must be 0 or more"),
        ({"num_samples": 2**31}, ValueError, "num_samples must be .* below 2"),
        ({"num_samples": 1.5}, TypeError, "num_samples must be integers"),
        ({"num_samples": [1, 2]}, ValueError, r"num_samples must have shape \[\]"),
        ({"num_samples": [1, -2], "row_splits": [0, 2, 4]}, ValueError, "0 or more.*got -2"),
        ({"num_samples": [1, 2], "row_splits": [0, 4]}, ValueError, "num_samples must have shape"),
        ({"row_splits": [1, 4]}, Invalid, "row_splits must start at 0"),
        ({"row_splits": [0, 3, 2, 4]}, Invalid, "row_splits must not fall"),
        ({"row_splits": [0, 5]}, Invalid, "row_splits must end at"),
        ({"points": np.zeros(4)}, ValueError, "points must have shape"),
        ({"points": np.zeros((4, 3), int)}, TypeError, "points must be float"),
    ],
)
def test_bad_argument(sample, changes, error, message):
    with pytest.raises(error, match=message):
        sample(**{"points": np.zeros((4, 3)), "num_samples": 2} | changes)


@samplers
def test_negative_count_in_a_graph(sample):
    with pytest.raises(Invalid, match="num_samples must be 0 or more"):
        tf.function(lambda n: sample(np.zeros((4, 3)), n), autograph=False)(tf.constant(-1))


@pytest.mark.parametrize("method", ["farthest", "inverse_density", "random"])
def test_layer_pads_and_counts(rng, method):
    positions = normal(rng, (2, 100, 3))
    positions[1, 4:] = np.nan
    kept, indices = fx.layers.Downsample(0.07, method)(positions)
    assert indices.shape == (2, 7)
    assert sorted(indices[1].numpy()) == [-1, -1, -1, 0, 1, 2, 3]
    assert_array_equal(kept, fx.group(positions, indices, math.nan))
    _, indices, splits = fx.layers.Downsample(0.25, method)(
        positions[0], row_splits=np.int64([0, 5, 5, 100])
    )
    assert splits.numpy().tolist() == [0, 2, 2, 26]
    assert np.max(indices[:2]) < 5 <= np.min(indices[2:])
    with pytest.raises(Invalid, match="row_splits must not fall"):
        fx.layers.Downsample(0.5, method)(positions[0], row_splits=np.int64([0, 200, 100]))


@pytest.mark.parametrize("method", ["inverse_density", "random"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_layer_draws_afresh_only_in_training(rng, method, wrap):
    positions, layer = tf.constant(normal(rng, (1, 100, 3))), fx.layers.Downsample(0.2, method)
    draw = wrap(lambda training: layer(positions, training=training)[1])
    fixed = draw(False)
    assert not np.array_equal(draw(True), draw(True))
    assert_array_equal(draw(False), fixed)
    assert_array_equal(type(layer).from_config(layer.get_config())(positions)[1], fixed)


def test_random_layer_draws_evenly(rng):
    positions = np.broadcast_to(normal(rng, (8, 3)) ** 3, (4000, 8, 3))
    indices = fx.layers.Downsample(0.25, "random", seed=0)(positions)[1]
    assert stats.chisquare(np.bincount(np.ravel(indices))).pvalue > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "ratio must be above 0"),
        ((1.5,), "ratio must be above 0 and at most 1"),
        ((math.nan,), "ratio must be"),
        ((0.5, "grid"), "method must be one of"),
        ((0.5, "random", -1), "seed must be 0 or more"),
    ],
)
def test_bad_layer_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        fx.layers.Downsample(*arguments)
