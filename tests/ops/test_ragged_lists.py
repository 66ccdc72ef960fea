"""Ragged neighbour lists give what the same lists give when they are padded with -1."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests import references
from tests.helpers import assert_close, assert_same, cast, conv_inputs, normal, with_gradients
from tests.xla_helpers import assert_agree, custom_calls, jit, xla_device  # noqa: F401
from tf_flexops.ops._lists import Lists
from tf_flexops.ops.search import distance_gradients

N, M = 30, 12
LENGTHS = [0, 3, 1, 70, 0, 0, 5, 2, 17, 4, 1, 0]  # one is longer than a warp, and than N

CONVOLUTIONS = {
    "conv": {"transpose": False, "normalize": False},
    "conv-normalized": {"transpose": False, "normalize": True},
    "transpose": {"transpose": True, "normalize": False},
    "transpose-normalized": {"transpose": True, "normalize": True},
}
NAMES = [*CONVOLUTIONS, "max", "mean", "sum", "group"]
every_op = pytest.mark.parametrize("name", NAMES)
# One op of each path through Python, for the tests that trace.
each_kind = pytest.mark.parametrize("name", ["conv-normalized", "transpose", "max", "group"])


def ragged_lists(rng, lengths=LENGTHS):
    """With repeats and -1, and one row of nothing but -1. No list names the last point."""
    values = rng.integers(-1, N - 1, sum(lengths), np.int32)
    values[3:4] = -1
    return tf.RaggedTensor.from_row_lengths(values, np.int64(lengths))


def padded(lists):
    return lists.to_tensor(-1).numpy()


def make_inputs(rng, name, dtype="float32", position_type="float32"):
    if name not in CONVOLUTIONS:
        return {"features": normal(rng, (N, 5), dtype)}
    transpose = CONVOLUTIONS[name]["transpose"]
    inputs = conv_inputs(rng, N, M, transpose=transpose, dtype=dtype, position_type=position_type)
    del inputs["neighbors"]
    inputs["positions"][[2, 7], 1] = np.nan, np.inf
    inputs["query_positions"][6, 0] = np.nan
    return inputs


def apply(name, neighbors, **inputs):
    """Gives a dense result. That of `group` is summed over each row, after a non-linearity."""
    if name in CONVOLUTIONS:
        options = CONVOLUTIONS[name]
        function = fx.flex_conv_transpose if options["transpose"] else fx.flex_conv
        return function(neighbors=neighbors, normalize=options["normalize"], **inputs)
    if name != "group":
        return fx.flex_pool(inputs["features"], neighbors, name)
    rows = fx.group(inputs["features"], neighbors)
    if not isinstance(rows, tf.RaggedTensor):
        return tf.reduce_sum(tf.square(rows), 1)
    edges = rows.with_values(tf.range(tf.shape(rows.values)[0]))
    return fx.flex_pool(tf.square(rows.values), edges, "sum")


def upstream(name, dtype="float32"):
    shape = (N if "transpose" in name else M, 7 if name in CONVOLUTIONS else 5)
    return normal(np.random.default_rng(1), shape, dtype)


def first_order(name, neighbors, inputs):
    output_grad = upstream(name, inputs["features"].dtype.name)
    return with_gradients(partial(apply, name, neighbors), inputs, output_grad)


def second_order(name, neighbors, inputs):
    """The gradients of a penalty on all the gradients."""

    def penalty(**inputs):
        _, grads = with_gradients(
            lambda **x: tf.square(apply(name, neighbors, **x)), inputs, upstream(name, "float64")
        )
        return tf.add_n([tf.reduce_sum(grad**2) for grad in grads.values()])

    return with_gradients(penalty, inputs, np.float64(1))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("name", NAMES[:-1])
def test_results_and_gradients_match_the_naive_reference(backend, rng, name, dtype):
    position_type = "float64" if dtype in ("float64", "float16") else "float32"
    lists, inputs = ragged_lists(rng), make_inputs(rng, name, dtype, position_type)
    dense, output_grad = padded(lists), upstream(name, dtype)
    if name in CONVOLUTIONS:
        arguments = inputs | CONVOLUTIONS[name] | {"neighbors": dense}
        expected = references.flex_conv(**arguments)
        expected_grads = references.flex_conv_grads(output_grad, **arguments)
    else:
        features = inputs["features"]
        expected = references.flex_pool(features, dense, name)
        expected_grads = {"features": references.flex_pool_grad(features, dense, name, output_grad)}
    output, grads = first_order(name, lists, inputs)
    assert_close(output, expected, dtype)
    # Dividing by the counts rounds the upstream gradient to the features' type once more.
    divides = name == "mean" or name.endswith("normalized")
    inner = dtype if divides or dtype == "float64" else "float32"
    assert grads.keys() == expected_grads.keys()
    for key, wanted in expected_grads.items():
        assert_close(grads[key], wanted, inputs[key].dtype.name, computed_in=inner, name=key)
    assert_same(first_order(name, ragged_lists(np.random.default_rng(0)), inputs), (output, grads))


@pytest.mark.parametrize("shape", [(N,), (N, 3)])
def test_group_is_ragged_like_its_indices(backend, rng, shape):
    lists = ragged_lists(rng).with_row_splits_dtype(tf.int32)
    values, flat = normal(rng, shape), lists.values.numpy()
    rows = fx.group(values, lists, np.nan)
    assert rows.row_splits is lists.row_splits
    assert_same(rows.values, cast(references.group(values, flat, np.nan), "float32"))
    output_grad = normal(rng, rows.values.shape)
    output_grad[flat < 0] = np.nan
    _, grads = with_gradients(
        lambda values: fx.group(values, lists).values, {"values": values}, output_grad
    )
    assert_close(grads["values"], references.group_grad(values, flat, output_grad), "float32")


@every_op
def test_second_derivatives_are_those_of_padded_lists(device, rng, name):
    lists, inputs = ragged_lists(rng), make_inputs(rng, name, "float64", "float64")
    penalty, grads = second_order(name, lists, inputs)
    assert all(np.isfinite(grad).all() and np.any(grad) for grad in grads.values())
    assert_agree((penalty, grads), second_order(name, padded(lists), inputs))


def test_the_gradient_of_ragged_distances_has_the_derivatives_of_padded_ones(device, rng):
    points, queries = normal(rng, (N, 3), "float64"), normal(rng, (M, 3), "float64")
    queries[1] = points[0]
    indices, distances = fx.knn(points, N, queries, radius=1.0)
    found = indices >= 0
    lists = tf.ragged.boolean_mask(indices, found)
    assert 0 in lists.row_lengths().numpy()
    per_edge = {"distances": distances, "distances_grad": normal(rng, found.shape, "float64")}

    def derivatives(lists, **per_edge):
        def penalty(points, queries, **per_edge):
            grads = distance_gradients(points, queries, lists, **per_edge)
            return tf.add_n([tf.reduce_sum(tf.sin(grad)) for grad in grads])

        inputs = {"points": points, "queries": queries} | per_edge
        return with_gradients(penalty, inputs, np.float64(1))

    penalty, expected = derivatives(Lists(indices), **per_edge)
    expected |= {key: expected[key][found] for key in per_edge}
    flat = {key: tf.boolean_mask(value, found) for key, value in per_edge.items()}
    assert_agree(derivatives(Lists(lists.values, lists.row_splits), **flat), (penalty, expected))


@every_op
def test_lists_without_any_edge(backend, rng, name):
    output, grads = first_order(name, ragged_lists(rng, [0] * M), make_inputs(rng, name))
    assert output.shape == upstream(name).shape
    assert not any(np.any(x) for x in (output, *grads.values()))


def test_no_rows_at_all(backend, rng):
    lists, inputs = ragged_lists(rng, []), make_inputs(rng, "conv")
    inputs["query_positions"] = inputs["query_positions"][:0]
    output, grads = with_gradients(partial(apply, "conv", lists), inputs, upstream("conv")[:0])
    assert output.shape == (0, 7)
    assert not any(np.any(grad) for grad in grads.values())
    assert fx.flex_pool(inputs["features"], lists).shape == (0, 5)
    assert fx.group(inputs["features"], lists).to_list() == []


@every_op
def test_other_integer_types(rng, name):
    lists, inputs = ragged_lists(rng), make_inputs(rng, name)
    other = tf.cast(lists, tf.int64).with_row_splits_dtype(tf.int32)
    assert_same(first_order(name, other, inputs), first_order(name, lists, inputs))


@each_kind
def test_a_saved_graph_with_unknown_sizes(device, rng, name, tmp_path):
    lists, inputs = ragged_lists(rng), make_inputs(rng, name)
    signature = [
        tf.RaggedTensorSpec([None, None], tf.int32),
        {key: tf.TensorSpec([None] * x.ndim) for key, x in inputs.items()},
    ]
    module = tf.Module()
    module.apply = tf.function(lambda lists, x: apply(name, lists, **x), signature, False)
    tf.saved_model.save(module, tmp_path)
    expected = first_order(name, lists, inputs)
    for function in (module.apply, tf.saved_model.load(tmp_path).apply):
        step = partial(lambda function, **x: function(lists, x), function)
        assert_agree(with_gradients(step, inputs, upstream(name)), expected)


def test_a_graph_that_knows_no_rank(rng):
    lists, inputs = ragged_lists(rng), make_inputs(rng, "conv")
    signature = [
        tf.RaggedTensorSpec(None, tf.int32, ragged_rank=1),
        dict.fromkeys(inputs, tf.TensorSpec(None)),
    ]
    step = tf.function(partial(first_order, "conv"), signature, False)
    assert_agree(step(lists, inputs), first_order("conv", lists, inputs))


@each_kind
def test_xla_compiles_two_orders_of_derivatives(rng, name):
    lists, inputs = ragged_lists(rng), make_inputs(rng, name, "float64", "float64")

    @jit
    def step(values, splits, inputs):
        lists = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        return second_order(name, lists, inputs)

    arguments = lists.values, lists.row_splits, tf.nest.map_structure(tf.constant, inputs)
    assert_agree(step(*arguments), second_order(name, lists, inputs))
    assert custom_calls(step, *arguments)


@every_op
def test_a_bad_index(simd_level, rng, name):
    lists = tf.ragged.constant([[]] * (M - 1) + [[0, N]])
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"-1 or in \[0, {N}\), got {N}"):
        apply(name, lists, **make_inputs(rng, name))


@each_kind
def test_lists_of_the_wrong_kind(rng, name):
    lists, inputs = ragged_lists(rng), make_inputs(rng, name)
    argument = "indices" if name == "group" else "neighbors"
    with pytest.raises(TypeError, match=f"{argument} must be integers, got float32"):
        apply(name, tf.cast(lists, tf.float32), **inputs)
    for wrong in (lists[tf.newaxis], lists.with_values(lists.values[:, tf.newaxis])):
        demand = rf"ragged {argument} must have shape \[M, None\].* search after batching"
        with pytest.raises(ValueError, match=demand):
            apply(name, wrong, **inputs)
    batched = {key: x if key in ("theta", "bias") else x[np.newaxis] for key, x in inputs.items()}
    with pytest.raises(ValueError, match=f"ragged {argument} .* must have no batch axis"):
        apply(name, lists, **batched)
    if name in CONVOLUTIONS:
        with pytest.raises(ValueError, match=f"^neighbors .* M = {M} as in query_positions"):
            apply(name, lists[1:], **inputs)
