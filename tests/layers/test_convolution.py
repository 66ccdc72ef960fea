"""The weights of FlexConv and FlexConvTranspose."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import assert_close, conv_inputs

both_layers = pytest.mark.parametrize("cls", [fx.layers.FlexConv, fx.layers.FlexConvTranspose])


@pytest.fixture
def inputs(rng):
    return [conv_inputs(rng)[name] for name in ("features", "positions", "neighbors")]


@both_layers
@pytest.mark.parametrize("normalize", [False, True])
def test_offsets_are_scaled_and_bias_comes_before_activation(cls, normalize, inputs):
    features, positions, neighbors = inputs
    layer = cls(7, "relu", normalize=normalize, offset_scale=4, bias_initializer="random_normal")
    output = layer(inputs)
    theta, bias, feature_bias = layer.get_weights()
    expected = references.flex_conv(
        features, positions=4 * positions, neighbors=neighbors, theta=theta, bias=bias,
        normalize=normalize, transpose=cls is fx.layers.FlexConvTranspose,
    )  # fmt: skip
    assert_close(output, np.maximum(expected + feature_bias, 0), "float32")


@both_layers
def test_initializers_regularizers_and_constraints_reach_their_weights(cls, inputs):
    layer = cls(
        7,
        kernel_initializer=keras.initializers.Constant(-2),
        bias_initializer=keras.initializers.Constant(3),
        kernel_regularizer=keras.regularizers.L2(1),
        bias_regularizer=keras.regularizers.L1(1),
        kernel_constraint="non_neg",
        bias_constraint=keras.constraints.MaxNorm(np.sqrt(7)),
    )
    layer(inputs)
    assert [np.unique(weight).tolist() for weight in layer.get_weights()] == [[-2], [-2], [3]]
    assert sorted(map(float, layer.losses)) == [3 * 7, 4 * 5 * 7, 4 * 3 * 5 * 7]
    keras.optimizers.SGD().apply([tf.zeros_like(w) for w in layer.weights], layer.weights)
    for weight, expected in zip(layer.get_weights(), [0, 0, 1], strict=True):
        assert_allclose(weight, expected, rtol=1e-6)


def test_activity_regularizer(inputs):
    layer = fx.layers.FlexConv(7, activity_regularizer=keras.regularizers.L1(1))
    output = layer([x[None] for x in inputs])
    assert_allclose(layer.losses, [np.abs(output).sum()], rtol=1e-5)


def test_a_random_kernel_initializer_draws_afresh_for_each_weight(inputs):
    layer = fx.layers.FlexConv(7, kernel_initializer="random_normal")
    layer(inputs)
    theta, bias, _ = layer.get_weights()
    assert not np.isin(bias, theta).any()


@pytest.mark.parametrize("filters", [5, 7])
def test_default_weights_follow_the_global_seed(inputs, filters):
    def weights(seed):
        keras.utils.set_random_seed(seed)
        layer = fx.layers.FlexConv(filters)
        layer(inputs)
        return np.concatenate([weight.ravel() for weight in layer.get_weights()[:2]])

    assert_array_equal(weights(1), weights(1))
    assert (weights(1) != weights(2)).all()


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("channels", "filters", "n"), [(16, 16, 256), (3, 32, 1024), (32, 32, 4096), (8, 64, 2048)]
)
def test_20_relu_layers_keep_the_spread(rng, channels, filters, n, normalize):
    positions = np.broadcast_to(rng.random((n, 3), np.float32), (3, n, 3))
    neighbors = fx.knn(positions, 16).indices
    white = rng.normal(size=(n, channels))
    smooth = np.sin(positions[0] @ rng.normal(0, 2, (3, channels)) + rng.uniform(0, 7, channels))
    features = np.float32([white, smooth, rng.random((n, channels))])
    for seed in range(3):
        keras.utils.set_random_seed(seed)
        output = features
        for _ in range(20):
            layer = fx.layers.FlexConv(filters, "relu", normalize=normalize)
            output = layer([output, positions, neighbors])
        ratios = np.std(output, axis=(1, 2)) / np.std(features, axis=(1, 2))
        assert ((ratios > 0.1) & (ratios < 10)).all(), ratios
