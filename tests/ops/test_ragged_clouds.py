"""A RaggedTensor of clouds is another spelling of packed values and their row splits."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.cells import distinct_cells
from tests.helpers import assert_same, normal, random_lists
from tests.xla_helpers import jit, xla_device  # noqa: F401

Invalid = tf.errors.InvalidArgumentError
SPLITS, QUERY_SPLITS = np.int64([0, 9, 9, 24]), np.int64([0, 4, 7, 12])
RNG = np.random.default_rng(0)
POINTS, FEATURES, QUERIES = (normal(RNG, shape) for shape in [(24, 3), (24, 2), (12, 3)])
MASK = RNG.random(24) < 0.7
WEIGHTS = {"theta": normal(RNG, (3, 2, 4)), "bias": normal(RNG, (2, 4))}
LISTS = random_lists(RNG, (12, 5), 24)
CELLS = distinct_cells(np.random.default_rng(0), 24)

# For each function: its other arguments, and for each set of points the name of their splits
# and the arguments that have a row for each of them.
CALLS = {
    "knn": ({"k": 3}, {"row_splits": {"points": POINTS}, "query_row_splits": {"queries": QUERIES}}),
    "farthest_point_sample": ({"num_samples": [2, 1, 4]}, {"row_splits": {"points": POINTS}}),
    "inverse_density_sample": (
        {"num_samples": 3, "seed": [1, 2]},
        {"row_splits": {"points": POINTS}},
    ),
    "voxel_downsample": (
        {"voxel_size": 1.5},
        {"row_splits": {"points": POINTS, "features": FEATURES}},
    ),
    "voxelize": ({"voxel_size": 1.5}, {"row_splits": {"points": POINTS, "features": FEATURES}}),
    "voxel_neighbors": (
        {},
        {"row_splits": {"cells": CELLS}, "query_row_splits": {"query_cells": CELLS[::2]}},
    ),
    "knn_interpolate": (
        {},
        {
            "row_splits": {"positions": POINTS, "features": FEATURES},
            "query_row_splits": {"query_positions": QUERIES},
        },
    ),
    "chamfer_distance": ({}, {"a_row_splits": {"a": POINTS}, "b_row_splits": {"b": QUERIES}}),
    "estimate_normals": ({"k": 5}, {"row_splits": {"points": POINTS}}),
    "global_pool": ({"reduction": "mean"}, {"row_splits": {"features": FEATURES, "mask": MASK}}),
    "cumsum": ({"reverse": True}, {"row_splits": {"x": FEATURES}}),
    # These take no splits.
    "flex_conv": (
        WEIGHTS | {"neighbors": LISTS},
        {0: {"features": FEATURES, "positions": POINTS}, 1: {"query_positions": QUERIES}},
    ),
    "flex_conv_transpose": (
        WEIGHTS | {"neighbors": LISTS},
        {0: {"positions": POINTS}, 1: {"features": FEATURES[:12], "query_positions": QUERIES}},
    ),
    "flex_pool": ({"neighbors": LISTS}, {0: {"features": FEATURES}}),
    "group": ({"indices": LISTS}, {0: {"values": FEATURES}}),
}
CLOUDS = [(name, key) for name, (_, clouds) in CALLS.items() for key in clouds]
WITH_SPLITS = [(name, key) for name, key in CLOUDS if isinstance(key, str)]
WITH_COMPANY = [(name, key) for name, key in CLOUDS if len(CALLS[name][1][key]) > 1]


def splits_of(values):
    return SPLITS if values.shape[0] == 24 else QUERY_SPLITS


def ragged(values, splits=None, dtype="int64"):
    splits = splits_of(values) if splits is None else np.asarray(splits)
    return tf.RaggedTensor.from_row_splits(values, splits.astype(dtype))


def arrays_of(name):
    return {key: value for cloud in CALLS[name][1].values() for key, value in cloud.items()}


def call(name, arrays):
    """Gives the splits as a keyword for those points of which no argument is ragged."""
    others, clouds = CALLS[name]
    splits = {
        key: splits_of(next(iter(cloud.values())))
        for key, cloud in clouds.items()
        if isinstance(key, str) and not any(isinstance(arrays[x], tf.RaggedTensor) for x in cloud)
    }
    result = getattr(fx, name)(**others, **arrays, **splits)
    return result.values if name == "cumsum" and not splits else result


def with_all_gradients(name, spell):
    tensors = {key: tf.constant(value) for key, value in arrays_of(name).items()}
    floats = [tensor for tensor in tensors.values() if tensor.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        result = call(name, {key: spell(tensor) for key, tensor in tensors.items()})
        parts = [part for part in tf.nest.flatten(result) if part.dtype.is_floating]
        loss = sum((tf.reduce_sum(tf.tanh(part)) for part in parts), tf.zeros(()))
    return result, tape.gradient(loss, floats, unconnected_gradients="zero")


def test_every_function_that_takes_splits_is_here():
    functions = {name: getattr(fx, name) for name in fx.__all__}
    taking = {
        (name, parameter)
        for name, function in functions.items()
        if inspect.isfunction(function) and name != "radius_search"  # which has its own tests
        for parameter in inspect.signature(function).parameters
        if parameter.endswith("row_splits")
    }
    assert taking == set(WITH_SPLITS)


@pytest.mark.parametrize("dtype", ["int64", "int32"])
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_those_of_the_packed_call(name, dtype):
    expected = with_all_gradients(name, lambda values: values)
    assert_same(with_all_gradients(name, lambda values: ragged(values, dtype=dtype)), expected)


@pytest.mark.parametrize("name", CALLS)
def test_any_one_argument_may_be_the_ragged_one(name):
    arrays = arrays_of(name)
    for key, values in arrays.items():
        assert_same(call(name, arrays | {key: ragged(values)}), call(name, arrays))


def trace(name, arrays):
    def loose(x):
        return tf.RaggedTensorSpec([None, None, *x.shape[2:]], x.dtype, 1, x.row_splits.dtype)

    function = tf.function(lambda arrays: call(name, arrays), autograph=False)
    return function.get_concrete_function({key: loose(x) for key, x in arrays.items()})


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_with_unknown_sizes(name):
    arrays = {key: ragged(values, dtype="int32") for key, values in arrays_of(name).items()}
    assert_same(trace(name, arrays)(arrays), call(name, arrays_of(name)))


@pytest.mark.parametrize(("name", "key"), WITH_SPLITS)
def test_both_spellings_are_an_error(name, key):
    others, clouds = CALLS[name]
    splits = {x: splits_of(next(iter(cloud.values()))) for x, cloud in clouds.items()}
    for argument, values in clouds[key].items():
        arrays = arrays_of(name) | {argument: ragged(values)}
        with pytest.raises(ValueError, match=f"^{argument} is a RaggedTensor.* so {key} must not"):
            getattr(fx, name)(**others, **arrays, **splits)


@pytest.mark.parametrize(("name", "key"), WITH_COMPANY)
def test_splits_that_disagree_are_an_error(name, key):
    first, (second, values) = next(iter(CALLS[name][1][key])), [*CALLS[name][1][key].items()][1]
    good = {key: ragged(values) for key, values in arrays_of(name).items()}
    graph, size = trace(name, good), len(values)
    for splits in ([0, 1, 2, size], [0, size], [*splits_of(values), size]):
        arrays = good | {second: ragged(values, splits)}
        for function in (graph, lambda arrays: call(name, arrays)):
            with pytest.raises(Invalid, match=f"{second} must have the same row splits as {first}"):
                function(arrays)


def test_xla_does_not_drop_the_comparison_of_the_splits():
    @jit
    def pool(features, mask, splits, mask_splits):
        features, mask = (
            tf.RaggedTensor.from_row_splits(*parts, validate=False)
            for parts in [(features, splits), (mask, mask_splits)]
        )
        return fx.global_pool(features, mask=mask)

    expected = fx.global_pool(FEATURES, mask=MASK, row_splits=SPLITS)
    assert_same(pool(FEATURES, MASK, SPLITS, SPLITS), expected)
    with pytest.raises(Invalid, match="row_splits"):
        pool(FEATURES, MASK, SPLITS, np.int64([0, 8, 9, 24]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: fx.knn(a, 1, b), "queries must hold as many clouds as points"),
        (fx.chamfer_distance, "b must hold as many clouds as a"),
        (lambda a, b: fx.knn_interpolate(a, a, b), "query_positions must hold .* as positions"),
    ],
)
def test_two_clouds_must_pair_up(function, message):
    with pytest.raises(ValueError, match=message):
        function(ragged(POINTS), ragged(QUERIES, [0, 12]))
    with pytest.raises(ValueError, match=r"got only \w*row_splits\. A RaggedTensor brings"):
        function(ragged(POINTS), QUERIES)


@pytest.mark.parametrize("in_graph", [False, True])
def test_channels_may_be_ragged_in_name_only(in_graph):
    def search(points):
        return fx.knn(points, 2)

    search = tf.function(search, autograph=False) if in_graph else search
    stacked = tf.ragged.constant([cloud.tolist() for cloud in np.split(POINTS, SPLITS[1:-1])])
    assert stacked.ragged_rank == 2
    assert_same(search(stacked), fx.knn(POINTS, 2, row_splits=SPLITS))
    # Six values would make three points of two.
    with pytest.raises(Invalid, match="points must have the same number of channels"):
        search(tf.ragged.constant([[[0.0, 1.0], [2.0]], [[3.0, 4.0, 5.0]]]))


def test_a_ragged_tensor_of_equal_clouds_is_packed_too():
    clouds = tf.RaggedTensor.from_tensor(POINTS.reshape(2, 12, 3))
    assert_same(fx.knn(clouds, 2), fx.knn(POINTS, 2, row_splits=[0, 12, 24]))


def test_pack_takes_a_ragged_tensor_apart():
    assert_same(fx.pack(ragged(POINTS, dtype="int32")), (POINTS, SPLITS))


def test_cumsum_counts_the_axes_of_the_ragged_tensor():
    x = ragged(np.arange(48).reshape(24, 2), dtype="int32")
    clouds = np.split(x.values.numpy(), SPLITS[1:-1])
    for axis, within in [(0, 0), (1, 0), (-2, 0), (2, 1), (-1, 1)]:
        sums = fx.cumsum(x, axis)
        assert sums.row_splits.dtype == tf.int32
        assert sums.to_list() == [np.cumsum(cloud, within).tolist() for cloud in clouds]
    for axis in (3, -4):
        with pytest.raises(ValueError, match=rf"axis must be in \[-3, 3\) .* got {axis}"):
            fx.cumsum(x, axis)


def test_one_hot_of_ragged_labels():
    labels = ragged(RNG.integers(-1, 3, (24, 2)))
    for axis in (-1, 3, 2):
        assert (
            fx.one_hot(labels, 3, axis=axis).to_list() == tf.one_hot(labels, 3, axis=axis).to_list()
        )
    assert_same(fx.one_hot(labels, 3, axis=-2).values, fx.one_hot(labels, 3, axis=2).values)
    for axis in (0, 1, -3, 4):
        with pytest.raises(ValueError, match="axis must lie after the ragged axes"):
            fx.one_hot(labels, 3, axis=axis)


@pytest.mark.parametrize(
    ("splits", "error", "message"),
    [
        ([1, 4, 7, 12], Invalid, "must start at 0, got 1"),
        ([0, 7, 4, 12], Invalid, "must not fall, got 4 after 7"),
        ([0, 4, 7, 13], Invalid, "must end at the number of points, 12, got 13"),
        ([[0, 12]], ValueError, "must have shape"),
    ],
)
def test_chamfer_distance_names_its_own_splits(splits, error, message):
    with pytest.raises(error, match=f"^b_row_splits {message}"):
        fx.chamfer_distance(ragged(POINTS), QUERIES, b_row_splits=splits)
    with pytest.raises(error, match=f"^a_row_splits {message}"):
        fx.chamfer_distance(QUERIES, ragged(POINTS), a_row_splits=splits)
