"""The fused ops give what their layers give one by one in float64, gradients included."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_close, assert_same, conv_inputs, normal, random_lists, traced
from tf_flexops.ops._fused import DenseLayers, fused_dense, fused_flex_conv
from tf_flexops.ops.convolution import as_convolution

ACTIVATIONS = {"linear": tf.identity, "relu": tf.nn.relu, "relu6": tf.nn.relu6}
CONVOLUTION = ("features", "positions", "neighbors", "theta", "bias", "query_positions")

# The widths lie on either side of vectors and panels. The rows make whole tiles and a partial one.
CASES = {
    "plain": {"channels": [5], "width": 3},
    "three inputs": {"channels": [16, 1, 35], "width": 32, "activation": "relu6"},
    "wide": {"channels": [70, 32], "width": 81, "activation": "relu", "batch": (2,)},
    "gathered": {"channels": [32], "width": 17, "gathers": True, "adds": True, "batch": (3,)},
    "head": {"channels": [8, 1, 3], "width": 8, "activation": "relu", "gathers": True, "last": 5},
    "addend hides the result": {"channels": [4], "width": 7, "activation": "relu", "adds": True},
    "convolution": {"channels": [], "width": 7, "activation": "relu", "normalize": False},
    "residual": {
        "channels": [5], "width": 33, "activation": "relu6", "last": 18, "adds": True,
        "normalize": True, "batch": (2,),
    },
    "ragged": {"channels": [3, 2], "width": 16, "last": 2, "normalize": True, "ragged": True},
}  # fmt: skip
cases = pytest.mark.parametrize("name", CASES)


def make_inputs(rng, name, rows=110):
    case = CASES[name]
    batch, width, sources = case.get("batch", ()), case["width"], rows // 3
    inputs = {"feature_bias": normal(rng, width)}
    if "normalize" in case:
        inputs |= conv_inputs(rng, sources, rows, channels=(5, width), batch=batch)
        inputs["neighbors"][..., 1, :] = -1
    for i, channels in enumerate(case["channels"]):
        own_rows = sources if i == 0 and case.get("gathers") else rows
        inputs[f"values{i}"] = normal(rng, (*batch, own_rows, channels))
        inputs[f"weights{i}"] = normal(rng, (channels, width))
    if case.get("gathers"):
        inputs["indices"] = random_lists(rng, (*batch, rows), sources)
    if "last" in case:
        inputs["next_weights"] = normal(rng, (width, case["last"]))
        inputs["next_bias"] = normal(rng, case["last"])
    if case.get("adds"):
        inputs["addend"] = normal(rng, (*batch, rows, case.get("last", width)))
    return {key: tf.constant(value) for key, value in inputs.items()}


def products(name, inputs):
    count = len(CASES[name]["channels"])
    return [(inputs[f"values{i}"], inputs[f"weights{i}"]) for i in range(count)]


def fused(name, **inputs):
    case = CASES[name]
    layers = DenseLayers(
        products(name, inputs),
        inputs["feature_bias"],
        case.get("activation", "linear"),
        (inputs["next_weights"], inputs["next_bias"]) if "last" in case else None,
        inputs.get("addend"),
    )
    if "normalize" not in case:
        return fused_dense(layers, inputs.get("indices"))
    if case.get("ragged"):
        inputs["neighbors"] = tf.ragged.boolean_mask(inputs["neighbors"], inputs["neighbors"] >= 0)
    convolution = as_convolution(*(inputs[key] for key in CONVOLUTION), case["normalize"])
    return fused_flex_conv(convolution, layers)


def one_by_one(name, **inputs):
    case = CASES[name]
    inputs = {k: tf.cast(v, tf.float64) if v.dtype.is_floating else v for k, v in inputs.items()}
    terms = [values @ weights for values, weights in products(name, inputs)]
    if "indices" in inputs:
        terms[0] = fx.group(terms[0], inputs["indices"])
    if "normalize" in case:
        arguments = {key: inputs[key] for key in CONVOLUTION}
        terms.append(fx.flex_conv(**arguments, normalize=case["normalize"]))
    result = ACTIVATIONS[case.get("activation", "linear")](sum(terms) + inputs["feature_bias"])
    if "last" in case:
        result = result @ inputs["next_weights"] + inputs["next_bias"]
    return tf.cast(result + inputs.get("addend", 0), tf.float32)


def derivatives(function, inputs, order=1):
    """Those of a sum of waves, whose gradient depends on each of its terms."""
    floats = {key: value for key, value in inputs.items() if value.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(floats)
        lower = derivatives(function, inputs, order - 1) if order > 1 else function(**inputs)
        waves = sum(tf.reduce_sum(tf.sin(part / 64 + 1)) for part in tf.nest.flatten(lower))
    return tape.gradient(64 * waves, floats, unconnected_gradients="zero")


def assert_all_close(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert_close(actual[key], value.numpy(), "float32", name=key)


@cases
def test_results_and_gradients(backend, rng, name):
    inputs = make_inputs(rng, name)
    assert_close(fused(name, **inputs), one_by_one(name, **inputs).numpy(), "float32")
    assert_all_close(*(derivatives(partial(f, name), inputs) for f in (fused, one_by_one)))


@cases
def test_second_derivatives(device, rng, name):
    inputs = make_inputs(rng, name, rows=12)
    assert_all_close(*(derivatives(partial(f, name), inputs, 2) for f in (fused, one_by_one)))


@pytest.mark.parametrize("name", ["head", "residual", "ragged"])
def test_a_graph_traced_with_no_tape_has_one_op_and_the_same_gradients(device, rng, name):
    inputs = make_inputs(rng, name)
    graph = traced(partial(fused, name), inputs, "rank")
    assert sum(op.type.startswith("Flexops>") for op in graph.graph.get_operations()) == 1
    expected = derivatives(partial(fused, name), inputs)
    assert_all_close(derivatives(lambda **inputs: graph(inputs), inputs), expected)


@pytest.mark.parametrize("name", ["head", "residual"])
def test_rows_that_several_tasks_share(backend, rng, name):
    inputs = make_inputs(rng, name, rows=5000)
    # A sum that is within rounding of a bend could fall on either side of it.
    inputs["feature_bias"] = 3 + 0 * inputs["feature_bias"]
    for key in inputs.keys() & {"weights0", "weights1", "weights2", "theta", "bias"}:
        inputs[key] /= 100
    result = fused(name, **inputs)
    assert_close(result, one_by_one(name, **inputs).numpy(), "float32")
    grads = derivatives(partial(fused, name), inputs)
    assert_all_close(grads, derivatives(partial(one_by_one, name), inputs))
    assert_same(derivatives(partial(fused, name), inputs), grads)


def test_a_large_shuffled_cloud_keeps_its_rows(backend, rng):
    """Above 8 MiB of shuffled features, the CPU visits the rows in spatial order."""
    inputs = make_inputs(rng, "residual", rows=8200)
    inputs |= conv_inputs(rng, 8300, 8200, 9, channels=(256, 33), batch=(2,))
    inputs = {key: tf.constant(value) for key, value in inputs.items()}
    inputs["theta"], inputs["bias"] = inputs["theta"] / 16, inputs["bias"] / 16
    assert_close(fused("residual", **inputs), one_by_one("residual", **inputs).numpy(), "float32")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_what_is_not_finite_as_tensorflow_does(backend, activation):
    values = tf.constant([[np.nan], [np.inf], [-np.inf], [0], [6], [-1], [3], [7]])

    def with_gradient(function):
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = function(values)
        return result, tape.gradient(result, values)

    def layer(values):
        return fused_dense(DenseLayers([(values, tf.ones((1, 1)))], tf.zeros(1), activation))

    assert_same(with_gradient(layer), with_gradient(ACTIVATIONS[activation]))


def test_a_row_that_is_not_finite_reaches_no_other(backend, rng):
    inputs = make_inputs(rng, "three inputs")
    is_spoiled = np.arange(110)[:, None] % 7 == 3
    spoiled = {f"values{i}": tf.where(is_spoiled, np.nan, inputs[f"values{i}"]) for i in range(3)}
    expected = np.where(is_spoiled, np.nan, fused("three inputs", **inputs))
    assert_array_equal(fused("three inputs", **inputs | spoiled), expected)


def test_padding_changes_no_result_and_no_gradient_of_a_convolution(backend, rng):
    inputs = make_inputs(rng, "convolution")
    is_padding = np.arange(len(inputs["positions"]))[:, None] % 5 == 0
    inputs["positions"] = tf.where(is_padding, np.nan, inputs["positions"])
    padded = inputs | {"features": tf.where(is_padding, np.nan, inputs["features"])}
    function = partial(fused, "convolution")
    assert_same(function(**padded), function(**inputs))
    grads = derivatives(function, padded)
    assert all(np.isfinite(grad).all() for grad in grads.values())
    assert_same(grads, derivatives(function, inputs))
