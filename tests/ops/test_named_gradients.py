"""Gradients reach an op's tensors by the names of its registration."""

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import conv_inputs
from tf_flexops.ops._gradients import gradient_of

SEEN = {}


@gradient_of("TestByName")
def _by_name(op):
    SEEN.update(op=op, reduction=op.attribute("reduction"))
    return {SEEN["name"]: op.upstream.output}


def differentiate_pooling(name):
    """Has a pooling use the gradient above, which gives its upstream gradient to `name`."""
    SEEN["name"] = name
    with tf.Graph().as_default() as graph:
        features = tf.zeros((2, 3))
        with graph.gradient_override_map({"Flexops>FlexPool": "TestByName"}):
            output = fx.flex_pool(features, [[0], [1]], "mean")
        return features, output, tf.gradients(output, features)


def test_tensors_and_gradients_go_by_name():
    features, output, [grad] = differentiate_pooling("features")
    op = SEEN["op"]
    assert op.inputs.features is features
    assert op.outputs.output is output
    assert op.upstream.output is grad
    assert SEEN["reduction"] == "mean"
    with pytest.raises(KeyError, match="feature"):
        op.wants("feature")


def test_a_misspelt_name_is_an_error_and_not_a_missing_gradient():
    with pytest.raises(KeyError, match="FlexPool has no input feature to"):
        differentiate_pooling("feature")


@pytest.mark.parametrize(
    ("watched", "expected"),
    [
        ("theta", {"FlexConvWeightGrad"}),
        ("features", {"InvertNeighbors", "FlexConvTranspose"}),
        ("positions", {"InvertNeighbors", "FlexConvOffsetGrad"}),
        ("query_positions", {"FlexConvOffsetGrad"}),
    ],
)
def test_a_tape_computes_only_the_gradients_that_it_wants(rng, watched, expected):
    def step(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs[watched])
            output = fx.flex_conv(**inputs)
        return tape.gradient(output, inputs[watched])

    traced = tf.function(step, autograph=False).get_concrete_function(conv_inputs(rng, m=9))
    types = {op.type for op in traced.graph.get_operations() if op.type.startswith("Flexops>")}
    assert types == {f"Flexops>{name}" for name in ("FlexConv", *expected)}
