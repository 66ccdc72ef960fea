"""`kernel_point_conv` and `sparse_conv` against their formulas, written densely in float64."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import (
    assert_close,
    assert_same,
    cast,
    feature_types,
    normal,
    position_types,
    random_lists,
    with_gradients,
)
from tests.inputs import kernel_point_inputs


def naive_kernel_point_conv(
    features, positions, neighbors, kernel_points, weights, extent, query_positions, normalize=False
):
    named = tf.maximum(neighbors, 0)
    offsets = tf.gather(positions, named) - query_positions[:, None]
    distances = tf.norm(offsets[:, :, None] - kernel_points, axis=-1)
    is_term = tf.cast(neighbors >= 0, tf.float64)
    influences = tf.nn.relu(1 - distances / extent) * is_term[..., None]
    sums = tf.einsum("mkt,mkc->mtc", influences, tf.gather(features, named))
    output = tf.einsum("mtc,tco->mo", sums, weights)
    return output / tf.maximum(tf.reduce_sum(is_term, 1, True), 1) if normalize else output


def naive_sparse_conv(features, neighbors, weights):
    padded = tf.pad(features, [[1, 0], [0, 0]])
    return tf.einsum("mtc,tco->mo", tf.gather(padded, neighbors + 1), weights)


def check(function, naive, inputs, **options):
    dtype = inputs["features"].dtype.name
    shape = len(inputs["neighbors"]), inputs["weights"].shape[-1]
    output_grad = normal(np.random.default_rng(1), shape, dtype)
    wide = {key: x if key == "neighbors" else cast(x, "float64") for key, x in inputs.items()}
    expected, wanted = with_gradients(partial(naive, **options), wide, cast(output_grad, "float64"))
    output, grads = with_gradients(partial(function, **options), inputs, output_grad)
    # Offsets are rounded in the positions' type, and normalising rounds the upstream gradient.
    narrow = "float32" if "float32" in {x.dtype.name for x in inputs.values()} else None
    inner = narrow or (None if dtype == "float64" else "float32")
    assert_close(output, expected.numpy(), dtype, computed_in=inner)
    for key, grad in grads.items():
        through = dtype if options.get("normalize") and "16" in dtype else inner
        reference = tf.convert_to_tensor(wanted[key]).numpy()
        assert_close(grad, reference, inputs[key].dtype.name, computed_in=through, name=key)


check_kernel_points = partial(check, fx.kernel_point_conv, naive_kernel_point_conv)
check_sparse = partial(check, fx.sparse_conv, naive_sparse_conv)


def sparse_inputs(rng, n=50, m=40, slots=7, channels=(5, 7), dtype="float32", batch=()):
    return {
        "features": normal(rng, (*batch, n, channels[0]), dtype),
        "neighbors": random_lists(rng, (*batch, m, slots), n),
        "weights": normal(rng, (slots, *channels), dtype),
    }


BOTH = pytest.mark.parametrize(
    ("function", "make"),
    [(fx.kernel_point_conv, kernel_point_inputs), (fx.sparse_conv, sparse_inputs)],
    ids=["kernel_points", "sparse"],
)


@feature_types
@position_types
def test_kernel_point_types(backend, rng, dtype, position_type):
    inputs = kernel_point_inputs(rng, 60, 40, extent=1.5, dtype=dtype, position_type=position_type)
    check_kernel_points(inputs, normalize=position_type == "float64")


@feature_types
def test_sparse_types(backend, rng, dtype):
    check_sparse(sparse_inputs(rng, 200, 331, dtype=dtype))


@pytest.mark.parametrize("channels", [(1, 1), (3, 32), (16, 17), (64, 64), (71, 50), (263, 9)])
def test_channels_beside_vectors_and_rows_beside_tiles(backend, rng, channels):
    check_kernel_points(kernel_point_inputs(rng, 150, 294, channels=channels, extent=1.5))
    check_sparse(sparse_inputs(rng, 150, 294, channels=channels))


@pytest.mark.parametrize("dims", [1, 2, 5])
def test_dimensions(device, rng, dims):
    check_kernel_points(kernel_point_inputs(rng, 50, 30, dims=dims, size=17))


@pytest.mark.parametrize(("rows", "width"), [(150, 60), (3, 513), (2, 5000)])
def test_lists_that_fill_several_batches(device, rng, rows, width):
    types = {"dtype": "float64", "channels": (2, 3)}
    check_kernel_points(kernel_point_inputs(rng, 3, rows, width, position_type="float64", **types))
    check_sparse(sparse_inputs(rng, 3, rows, width, **types))


def test_a_large_shuffled_cloud_is_visited_in_another_order(rng):
    inputs = kernel_point_inputs(rng, 9000, 9000, 6, channels=(256, 2), size=2)
    check_kernel_points(inputs)


@BOTH
def test_a_batch_is_its_clouds(device, rng, function, make):
    inputs, output_grad = make(rng, 50, 40, batch=(3,)), normal(rng, (3, 40, 7))
    output, grads = with_gradients(function, inputs, output_grad)
    own = inputs.keys() & {"features", "positions", "query_positions", "neighbors"}
    for i in range(3):
        cloud = inputs | {key: inputs[key][i] for key in own}
        alone, parts = with_gradients(function, cloud, output_grad[i])
        assert_same(output[i], alone)
        for key in own - {"neighbors"}:
            assert_same(grads[key][i], parts[key])


@BOTH
def test_ragged_lists_are_dense_ones_without_their_last_slots(device, rng, function, make):
    inputs, output_grad = make(rng, 50, 40), normal(rng, (40, 7))
    table = inputs.pop("neighbors")
    lists = tf.RaggedTensor.from_tensor(table, rng.integers(0, table.shape[1] + 1, 40))
    dense = partial(function, neighbors=lists.to_tensor(-1, shape=table.shape))
    assert_same(
        with_gradients(partial(function, neighbors=lists), inputs, output_grad),
        with_gradients(dense, inputs, output_grad),
    )


@BOTH
def test_what_no_term_reads_reaches_nothing(backend, rng, function, make):
    inputs, output_grad = make(rng, 50, 40), normal(rng, (40, 7))
    inputs["neighbors"][inputs["neighbors"] == 1] = inputs["neighbors"][1] = -1
    expected = with_gradients(function, inputs, output_grad)
    inputs["features"][1] = output_grad[1] = np.nan
    assert_same(with_gradients(function, inputs, output_grad), expected)
    assert not np.any(expected[0][1])


def test_points_that_are_not_finite_are_missing_neighbours(backend, rng):
    function = partial(fx.kernel_point_conv, normalize=True)
    inputs, output_grad = kernel_point_inputs(rng, 20, 40), normal(rng, (40, 7))
    without = np.where(inputs["neighbors"] < 2, -1, inputs["neighbors"])
    without[3] = -1
    expected = with_gradients(function, inputs | {"neighbors": without}, output_grad)
    inputs["positions"][:2, 1] = np.nan, np.inf
    inputs["features"][:2] = inputs["query_positions"][3] = output_grad[3] = np.nan
    assert_same(with_gradients(function, inputs, output_grad), expected)


def test_map_coordinates_lose_nothing(device, rng):
    inputs = kernel_point_inputs(rng, 50, 40, position_type="float64")
    clouds = {key: np.round(inputs[key] * 1024) / 1024 for key in ("positions", "query_positions")}
    moved = {key: x + 6_277_500 for key, x in clouds.items()}
    assert_same(fx.kernel_point_conv(**inputs | moved), fx.kernel_point_conv(**inputs | clouds))


def test_a_neighbour_on_a_kernel_point_or_at_its_extent_does_not_move_it(backend):
    inputs = {
        "features": [[2.0], [3.0]],
        "positions": [[0.25, 0.5], [0.25, 0.75]],
        "kernel_points": [[0.0, 0.0]],
        "weights": [[[5.0]]],
        "extent": 0.25,
    }
    function = partial(fx.kernel_point_conv, neighbors=[[0, 1], [1, 0]])
    output, grads = with_gradients(function, inputs, [[1.0], [1.0]])
    assert_array_equal(output, [[10], [15]])
    assert not any(np.any(grads[key]) for key in ("positions", "kernel_points", "extent"))


def test_a_kernel_point_that_diverged_shows(backend, rng):
    inputs = kernel_point_inputs(rng)
    inputs["kernel_points"][2, 0] = np.nan
    has_terms = (inputs["neighbors"] >= 0).any(1)
    assert_array_equal(np.isnan(fx.kernel_point_conv(**inputs)).all(1), has_terms)


def test_kernel_points_and_extent_may_have_any_float_type(rng):
    inputs = kernel_point_inputs(rng, dtype="float16")
    inputs["kernel_points"] = np.round(inputs["kernel_points"] * 8) / 8
    expected = fx.kernel_point_conv(**inputs)
    for points in (inputs["kernel_points"].tolist(), cast(inputs["kernel_points"], "float16")):
        changed = {"kernel_points": points, "extent": 2.5}
        assert_same(fx.kernel_point_conv(**inputs | changed), expected)


@pytest.mark.parametrize(("n", "m", "size"), [(0, 3, 2), (3, 0, 2), (3, 3, 0)])
@pytest.mark.parametrize("channels", [(2, 3), (0, 3), (2, 0)])
def test_empty_inputs(device, rng, n, m, size, channels):
    for function, inputs in [
        (fx.kernel_point_conv, kernel_point_inputs(rng, n, m, size=size, channels=channels)),
        (fx.sparse_conv, sparse_inputs(rng, n, m, size, channels)),
    ]:
        output, grads = with_gradients(function, inputs, np.ones((m, channels[1]), "float32"))
        assert_array_equal(output, np.zeros((m, channels[1]), "float32"), strict=True)
        for key, grad in grads.items():
            assert_array_equal(grad, np.zeros_like(inputs[key]), strict=True)


def test_a_ragged_list_with_too_many_slots_is_refused():
    lists = tf.ragged.constant([[0], [0, 0, 0]])
    for function in (fx.sparse_conv, tf.function(fx.sparse_conv, autograph=False)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="no longer than the number of"):
            function(tf.ones((1, 1)), lists, tf.ones((2, 1, 1)))


def test_wrong_shapes_and_types_are_named(rng):
    with pytest.raises(ValueError, match=r"weights must .* P = 7 as in neighbors"):
        fx.sparse_conv(**sparse_inputs(rng) | {"weights": np.ones((8, 5, 7), "float32")})
    inputs = kernel_point_inputs(rng)
    with pytest.raises(ValueError, match=r"kernel_points must .* D = 3 as in positions"):
        fx.kernel_point_conv(**inputs | {"kernel_points": np.ones((5, 2))})
    with pytest.raises(TypeError, match="kernel_points must be floats, got int32"):
        fx.kernel_point_conv(**inputs | {"kernel_points": np.ones((5, 3), "int32")})


def test_one_kernel_point_of_wide_extent_is_a_pooling(rng):
    inputs = kernel_point_inputs(rng, size=1, extent=1e20)
    pooled = fx.flex_pool(inputs["features"], inputs["neighbors"], "mean") @ inputs["weights"][0]
    assert_allclose(fx.kernel_point_conv(**inputs, normalize=True), pooled, atol=1e-5)
