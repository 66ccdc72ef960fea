"""The raw ops, gradient ops included, check all that they read: a saved graph can call them."""

import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.descriptions._examples import CIN, COUT, B, D, K, M, N
from tests.helpers import traced
from tests.ops.examples import EXAMPLES, OP_OF, arrays, call, variable_arrays

Invalid = tf.errors.InvalidArgumentError
calls = pytest.mark.parametrize("name", EXAMPLES)


def ints(*shape):
    return tf.zeros(shape, tf.int32)


@calls
def test_inferred_shapes_are_the_true_ones(backend, name):
    op = OP_OF[name]
    names = [output.partition(":")[0] for output in op.outputs.split()]
    expected = [
        [None, *output.shape[1:]] if key in op.run_time_lengths.split() else output.shape.as_list()
        for key, output in zip(names, tf.nest.flatten(call(name)), strict=True)
    ]
    inferred = traced(lambda **x: call(name, **x), variable_arrays(name), "shape").output_shapes
    assert [shape.as_list() for shape in tf.nest.flatten(inferred)] == expected


# Ops that check on behalf of a public function use its name for the argument.
PUBLIC_NAMES = {"values": "features", "points": "positions", "neighbors": "indices"}


@calls
def test_wrong_rank(name):
    for key, value in arrays(name).items():
        if key in EXAMPLES[name].any_rank.split():
            continue
        message = f"({key}|{PUBLIC_NAMES.get(key, key)}).* must have shape"
        may_be_scalar = value.ndim == 0 or key in EXAMPLES[name].may_be_scalar.split()
        for wrong in [value[None, None], *([] if may_be_scalar else [value.flat[0]])]:
            with pytest.raises(Invalid, match=message):
                call(name, **{key: wrong})
            with pytest.raises(ValueError, match=message):
                traced(lambda **x: call(name, **x), {key: wrong}, "shape")


@calls
def test_mismatched_sizes(name):
    accepted = set()
    for key, value in arrays(name).items():
        for axis, size in enumerate(value.shape):
            try:
                call(name, **{key: value.take([*range(size), size - 1], axis)})
                accepted.add(f"{key}:{axis}")
            except Invalid as error:
                assert re.search("must (have shape|end at)", error.message)  # noqa: PT017
    assert accepted == set(EXAMPLES[name].free_axes.split())


@calls
def test_all_inputs_empty_along_one_dimension(backend, name):
    """Sizes are distinct here, so each stands for one dimension."""
    for size in (B, N, M, K, D, CIN, COUT):
        changes = {
            key: np.zeros([0 if s == size else s for s in value.shape], value.dtype)
            for key, value in arrays(name).items()
        }
        try:
            outputs = call(name, **changes)
        except Invalid as error:
            assert " must " in error.message  # noqa: PT017
            continue
        assert not any(np.isnan(output).any() for output in tf.nest.flatten(outputs))


def index_ends(name):
    usual = {"neighbors": N, "indices": N, "voxels": N, "inverse": M}
    return usual | EXAMPLES[name].index_ends


def inputs_where(condition):
    checked = [
        (name, key)
        for name in EXAMPLES
        for key in arrays(name)
        if key not in EXAMPLES[name].unchecked.split()
    ]
    pairs = [pair for pair in checked if condition(*pair)]
    return pytest.mark.parametrize(("name", "key"), pairs)


def replaced(array, position, value):
    array = array.copy()
    array.flat[position] = value
    return array


@inputs_where(lambda name, key: key in index_ends(name))
def test_bad_index(simd_level, name, key):
    end = index_ends(name)[key]
    for position in (0, -1):
        for bad in (-2, end, 2**31 - 1, -(2**31)):
            with pytest.raises(Invalid, match=rf"must be -1 or in \[0, {end}\), got {bad}"):
                call(name, **{key: replaced(arrays(name)[key], position, bad)})


@inputs_where(lambda _, key: key.endswith("_splits"))
def test_bad_splits(simd_level, name, key):
    splits = arrays(name)[key]
    message = key if "row" in key else f"splits of {key.removesuffix('_splits')}"
    for position in (0, 1, splits.size // 2, -1):
        for bad in (-1, splits.max() + 1, 2**63 - 1, -(2**63)):
            with pytest.raises(Invalid, match=message):
                call(name, **{key: replaced(splits, position, bad)})
    with pytest.raises(Invalid, match=message):
        call(name, **{key: replaced(splits, -1, 0)})


def test_winners_that_name_no_point_pass_no_gradient(backend):
    for bad in (-2, N, 2**31 - 1):
        assert not np.any(call("flex_pool_max_grad", winners=np.full((B, M, CIN), bad, np.int32)))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [(name, *refusal) for name, example in EXAMPLES.items() for refusal in example.refusals],
)
def test_bad_attribute(name, changes, message):
    with pytest.raises(Invalid, match=message):
        call(name, **changes)


def test_sizes_that_only_empty_tensors_can_have():
    with pytest.raises(Invalid, match=r"features must have shape .*N < 2\^31"):
        call("flex_pool", features=tf.zeros((B, 2**31, 0)))
    with pytest.raises(Invalid, match="too large to address"):
        call("flex_pool", features=tf.zeros((0, 2**40)), neighbors=ints(2**30, 0))
    with pytest.raises(Invalid, match="too large to address"):
        call("permute", x=tf.zeros((0, 2**40, 1, 2**40)))
    assert call("cumsum", x=tf.zeros((0, 2**40, 2**40)), axis=0).shape == (0, 2**40, 2**40)


@calls
def test_an_empty_input_whose_other_sizes_overflow(name):
    """No kernel gets to multiply them."""
    for key, value in arrays(name).items():
        if value.ndim > 1 and key not in EXAMPLES[name].any_rank.split():
            hollow = tf.zeros([0, *[2**63 - 1] * (value.ndim - 1)], value.dtype)
            with pytest.raises(Invalid, match=" must "):
                call(name, **{key: hollow})


def test_channels_whose_sum_overflows():
    shapes = {"anchors": (0, 3), "positions": (0, 3)}
    inputs = {key: tf.zeros(shape, tf.float64) for key, shape in shapes.items()}
    inputs |= {"cells": ints(0), "gradients": tf.zeros((0, 2)), "own_features": tf.zeros((1, 0))}
    countless = tf.zeros((0, 2**63 - 1))
    with pytest.raises(Invalid, match="heights must "):
        call("relief_features", **inputs, heights=countless, cell_features=countless)


def test_empty_inputs_are_addressable_up_to_a_limit(backend):
    def pool(channels):
        return call("flex_pool", features=tf.zeros((0, channels)), neighbors=ints(0, 0)).output

    assert pool(2**47 - 1).shape == (0, 2**47 - 1)
    with pytest.raises(Invalid, match=r"features must have sizes that multiply to less than 2\^47"):
        pool(2**47)


def test_inverting_countless_lists_of_width_0(backend):
    found = call(
        "invert_neighbors", points=tf.zeros((2**15, 1, 1)), neighbors=ints(2**15, 2**31 - 1, 0)
    )
    assert found.inverse.shape == (0,)
    assert_array_equal(found.inverse_splits, np.zeros((2**15, 2), np.int64), strict=True)


def test_convolving_countless_channels_into_none(backend):
    shapes = {"features": (0, 2**40), "positions": (0, D), "query_positions": (1, D)}
    inputs = {key: tf.zeros(shape) for key, shape in shapes.items()}
    inputs |= {"neighbors": [[-1]], "theta": tf.zeros((D, 2**40, 0))}
    output, counts = call("flex_conv", **inputs, bias=tf.zeros((2**40, 0)))
    assert output.shape == (1, 0)
    assert_array_equal(counts, [0])
    grad = call("flex_conv_offset_grad", **inputs, output_grad=tf.zeros((1, 0)))
    assert_array_equal(grad, np.zeros((1, D)))


def test_sampling_empty_clouds_of_countless_dimensions(backend):
    inputs = {"points": tf.zeros((0, 2**40)), "row_splits": np.int64([0, 0, 0])}
    assert_array_equal(call("farthest_point_sample-packed", **inputs), [-1] * 4)


@pytest.mark.parametrize(
    ("name", "empty"),
    [("farthest_point_sample", {"points": np.zeros((0, D))}), ("highest_scores", {"scores": []})],
)
def test_sampling_no_clouds_with_a_count_for_each(backend, name, empty):
    inputs = empty | {"num_samples": np.int64([]), "row_splits": np.int64([0])}
    assert call(name, **inputs, packed=True).shape == (0,)


def test_empty_clouds_take_no_scratch_for_their_dimensions(simd_level):
    """A few rows for each cloud would be 450 GB."""
    splits = np.zeros(2**20, np.int64)
    splits[-1] = 2
    inputs = {"points": np.eye(2, 2**14, dtype="f"), "row_splits": splits}
    found = call("knn-packed", **inputs, self_query=True, k=2)
    assert_array_equal(found.indices, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("name", "changes", "key", "shape"),
    [
        ("knn", {"k": 2**31 - 1, "self_query": True}, "points", (2**10, 2**30, D)),
        ("knn_bruteforce", {"K": 2**31 - 1}, "position", (2**10, D, 2**30)),
        ("highest_scores", {"num_samples": 2**31 - 1}, "scores", (2**40, 1)),
        ("voxel_means", {"num_voxels": 2**31 - 1}, "features", (M, 2**40)),
    ],
)
def test_a_graph_never_holds_a_shape_whose_size_overflows(name, changes, key, shape):
    """TensorFlow would abort as it optimised the graph."""
    function = tf.function(lambda x: call(name, **changes, **{key: x}), autograph=False)
    with pytest.raises(ValueError, match="too large to address"):
        function.get_concrete_function(tf.TensorSpec(shape, arrays(name)[key].dtype))


def test_a_constant_whose_length_is_not_inferred_is_not_read_past_its_end():
    def sample(points, row_splits):
        counts = tf.unique(np.int64([3, 1])).y
        inputs = {"points": points, "row_splits": row_splits, "num_samples": counts}
        return call("farthest_point_sample-packed", **inputs)

    def trace(splits):
        specs = tf.TensorSpec([N, D]), tf.TensorSpec([splits], tf.int64)
        return tf.function(sample, autograph=False).get_concrete_function(*specs)

    assert trace(2**30).output_shapes.as_list() == [None]
    assert trace(None).output_shapes.is_compatible_with([4])
