"""The layers of the 2018 interface."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.helpers import assert_close, assert_same, both_convolutions, normal
from tf_flexops.compat import layers, user_ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
data_formats = pytest.mark.parametrize("data_format", ["simple", "expanded"])


def in_format(data_format, *arrays):
    return [x[:, :, None] if data_format == "expanded" else x for x in arrays]


def cloud(rng, n=9):
    """Features, positions and neighbourhoods."""
    return normal(rng, (2, 5, n)), normal(rng, (2, 3, n)), rng.integers(0, n, (2, 4, n), np.int32)


def network(features, positions, data_format="simple"):
    options = {"data_format": data_format, "position_bias_initializer": "ones"}
    neighborhoods = layers.knn_bruteforce(positions, 6, data_format)
    features = layers.flex_convolution(features, positions, neighborhoods, 4, "relu", **options)
    features = layers.flex_pooling(features, neighborhoods, data_format)
    features = layers.flex_convolution_transpose(features, positions, neighborhoods, 2, **options)
    return features, neighborhoods


def model_of(data_format="simple", position_type="float32"):
    ones = (1,) if data_format == "expanded" else ()
    inputs = [keras.Input((5, *ones, None)), keras.Input((3, *ones, None), dtype=position_type)]
    return keras.Model(inputs, network(*inputs, data_format))


@data_formats
def test_search_and_pooling(rng, data_format):
    features, positions, neighborhoods = cloud(rng)
    for layer, inputs, expected in [
        (
            layers.KnnBruteforce(6, data_format),
            [positions],
            user_ops.knn_bruteforce(positions, 6)[0].numpy().mT,
        ),
        (
            layers.FlexPooling(data_format),
            [features, neighborhoods],
            user_ops.flex_pooling(features, neighborhoods)[0].numpy(),
        ),
    ]:
        inputs = in_format(data_format, *inputs)
        output = layer(inputs)
        assert_same(output, in_format(data_format, expected))
        assert layer.compute_output_shape([x.shape for x in inputs]) == output.shape


@data_formats
@both_convolutions
def test_convolution(rng, transpose, data_format):
    kind = layers.FlexConvolutionTranspose if transpose else layers.FlexConvolution
    function = user_ops.flex_convolution_transpose if transpose else user_ops.flex_convolution
    # By position, in the order of 2018.
    layer = kind(6, tf.nn.relu, "he_normal", "he_normal", "he_normal", True, data_format, True, "a")
    inputs = cloud(rng)
    formatted = in_format(data_format, *inputs)
    output = layer(formatted)
    assert [(weight.path, weight.shape) for weight in layer.trainable_weights] == [
        ("a/position_theta", (3, 5, 6)),
        ("a/position_bias", (5, 6)),
        ("a/feature_bias", (6, 1)),
    ]
    theta, bias, feature_bias = layer.get_weights()
    expected = np.maximum(function(*inputs, theta, bias) + feature_bias, 0)
    assert_same(output, in_format(data_format, expected))
    assert layer.compute_output_shape([x.shape for x in formatted]) == output.shape


@pytest.mark.parametrize("graph", ["knn_graph", "random_graph"])
@both_convolutions
def test_the_reference_weights_load(data, graph, transpose):
    with np.load(data / "reference" / f"flexconv_{graph}.npz") as file:
        original = dict(file)
    kind = layers.FlexConvolutionTranspose if transpose else layers.FlexConvolution
    layer = kind(original["bias"].shape[1], use_feature_bias=False, dtype="float64")
    inputs = [original[name] for name in ("features", "positions", "neighborhood")]
    layer.build([x.shape for x in inputs])
    layer.set_weights([original["theta"], original["bias"]])
    assert_close(layer(inputs), original["transpose" if transpose else "conv"], "float64")


def test_default_weights(rng):
    layer = layers.FlexConvolution(64, trainable=False)
    layer(list(cloud(rng)))
    theta, *biases = layer.get_weights()
    glorot_limit = np.sqrt(6 / (3 * (5 + 64)))
    assert 0.9 * glorot_limit < np.abs(theta).max() <= np.float32(glorot_limit)
    assert not any(bias.any() for bias in biases)
    assert layer.trainable_weights == []


def test_tensorflow_initializers_work_and_are_saved(rng):
    layer = layers.FlexConvolution(
        2,
        kernel_initializer=tf.random_uniform_initializer(3, 4),
        position_bias_initializer=tf.constant_initializer(7.0),
        features_bias_initializer=tf.zeros_initializer(),
    )
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    copy = keras.saving.deserialize_keras_object(config)
    copy(list(cloud(rng)))
    assert [np.unique(np.floor(weight)).tolist() for weight in copy.get_weights()] == [
        [3],
        [7],
        [0],
    ]
    listed = layers.FlexConvolution(2, features_bias_initializer=tf.constant_initializer([1, 2]))
    listed(list(cloud(rng)))
    assert_array_equal(listed.feature_bias, [[1], [2]])


def test_a_model_trains_saves_and_exports(rng, tmp_path):
    model = model_of("expanded")
    assert [x.shape for x in model.outputs] == [(None, 2, 1, None), (None, 6, 1, None)]
    model = keras.Model(model.inputs, model.outputs[0])
    inputs, before = in_format("expanded", *cloud(rng)[:2]), model.get_weights()
    model.compile("sgd", "mse")
    model.train_on_batch(inputs, np.ones((2, 2, 1, 9)))
    assert not any(map(np.array_equal, model.get_weights(), before))
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    inputs = in_format("expanded", *cloud(rng, 30)[:2])
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_close(exported.serve(inputs), model(inputs).numpy(), "float32")


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_positions_are_never_narrowed(rng, policy):
    positions = 6_277_500 + rng.normal(size=(2, 3, 20)) / 100
    model = model_of(position_type="float64")
    features = normal(rng, (2, 5, 20))
    output, neighborhoods = model([tf.constant(features), tf.constant(positions)])
    assert output.dtype == "float16"
    assert_same(neighborhoods, user_ops.knn_bruteforce(positions, 6)[0].numpy().mT)
    assert_same(output, model([tf.constant(features), tf.constant(positions - 6_277_500)])[0])


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (lambda: layers.KnnBruteforce(0), [], "k must be at least 1"),
        (lambda: layers.FlexConvolution(0), [], "filters must be at least 1"),
        (lambda: layers.FlexPooling("NCHW"), [], "data_format must be one of 'simple', 'expanded'"),
        (layers.FlexPooling, [(5, 9)], r"takes \[features, neighborhoods\], got 1"),
        (layers.FlexPooling, [(5, 9), (9, 4)], "neighborhoods must .*N = 9 as in features"),
        (layers.FlexPooling, [(5, 1, 9), (4, 9)], r"features must .*\[B, channels, N\] .*'simple'"),
        (lambda: layers.KnnBruteforce(2, "expanded"), [(3, 2, 9)], r"\[B, channels, 1, N\]"),
        (lambda: layers.FlexConvolution(2), [(None, 9), (3, 9), (4, 9)], "features .*known axis 1"),
    ],
)
def test_bad_argument(layer, shapes, message):
    with pytest.raises(ValueError, match=message):
        layer()([keras.Input(shape) for shape in shapes])
