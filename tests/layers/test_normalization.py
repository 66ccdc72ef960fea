"""`PointBatchNormalization` equals Keras's layer on the real points."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_same, normal, run_python

Normalization = fx.layers.PointBatchNormalization
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


def padded(rng, sizes=(9, 0, 4, 12)):
    """Features, positions and which rows are real. Padding comes in every form."""
    real = np.arange(12) < np.array(sizes)[:, None]
    features, positions = 3 + 2 * normal(rng, (*real.shape, 5)), normal(rng, (*real.shape, 3))
    features[~real] = rng.choice([np.nan, np.inf, 1e30, 0], (np.sum(~real), 5))
    positions[~real, 1] = rng.choice([np.nan, np.inf], np.sum(~real))
    return features, positions, real


def pair(rng, **options):
    ours, theirs = Normalization(**options), keras.layers.BatchNormalization(**options)
    ours.build([(None, 5), (None, 3)])
    theirs.build((None, 5))
    assert [w.name for w in ours.weights] == [w.name for w in theirs.weights]
    weights = [rng.uniform(0.5, 2, 5) for _ in ours.weights]
    ours.set_weights(weights)
    theirs.set_weights(weights)
    return ours, theirs


def differentiate(function, layer, features, upstream):
    features = tf.constant(features)
    with tf.GradientTape() as tape:
        tape.watch(features)
        outputs = function(features)
    sources = [features, *layer.trainable_weights]
    return map(np.asarray, [outputs, *tape.gradient(outputs, sources, tf.constant(upstream))])


@pytest.mark.parametrize(
    ("training", "options"),
    [
        (True, {}),
        (False, {}),
        (True, {"trainable": False}),
        (True, {"center": False, "momentum": 0.5}),
        (True, {"scale": False, "epsilon": 0.3, "synchronized": True}),
    ],
)
def test_equals_keras_on_the_real_points(rng, training, options):
    (features, positions, real), (ours, theirs) = padded(rng), pair(rng, **options)
    upstream = np.where(real[..., None], normal(rng, features.shape), np.float32(np.nan))
    actual = differentiate(
        lambda x: ours([x, positions], training=training), ours, features, upstream
    )
    expected = differentiate(
        lambda x: theirs(x, training=training), theirs, features[real], upstream[real]
    )
    for left, right in zip(actual, expected, strict=True):
        if left.ndim == 3:
            assert_array_equal(left[~real], 0)
            left = left[real]
        assert_allclose(left, right, **CLOSE)
    assert_allclose(ours.get_weights(), theirs.get_weights(), **CLOSE)


def test_second_derivatives_follow_the_formula(rng):
    features, positions, real = padded(rng)
    layer = Normalization(dtype="float64")

    def formula(x):
        x -= tf.reduce_mean(x, 0)
        return x / tf.sqrt(tf.reduce_mean(x**2, 0) + layer.epsilon)

    def curvature(function, x):
        x = tf.constant(x, tf.float64)
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = tf.reduce_sum(tf.exp(function(x)))
            size = tf.reduce_sum(inner.gradient(loss, x) ** 2)
        return outer.gradient(size, x).numpy()

    actual = curvature(lambda x: layer([x, positions], training=True), features)
    assert_allclose(actual[real], curvature(formula, features[real]), atol=1e-11)
    assert_array_equal(actual[~real], 0)


@pytest.mark.parametrize("size", [12, 0])
def test_a_batch_without_real_points_changes_nothing(rng, size):
    features, positions, _ = (x[:, :size] for x in padded(rng, (0, 0)))
    layer, _ = pair(rng)
    before = layer.get_weights()
    results = differentiate(
        lambda x: layer([x, positions], training=True), layer, features, np.ones_like(features)
    )
    assert not any(map(np.any, results))
    assert_same(layer.get_weights(), before)


def test_a_real_point_that_is_nan_is_not_hidden(rng):
    features, positions, real = padded(rng)
    features[0, 0, 2] = np.nan
    outputs = Normalization()([features, positions], training=True).numpy()
    assert_array_equal(np.isnan(outputs), real[..., None] & (np.arange(5) == 2))


def test_packed_and_ragged_batches(rng):
    features, positions, real = padded(rng)
    expected = Normalization()([features, positions], training=True)[real]
    packed = [features[real], positions[real]]
    ragged = [tf.RaggedTensor.from_row_lengths(x, real.sum(1)) for x in packed]
    for inputs in (packed, ragged, [packed[0], ragged[1]], [ragged[0], packed[1]]):
        assert_allclose(Normalization()(inputs, training=True), expected, **CLOSE)


def test_many_points_far_from_zero(rng):
    features = 10_000 + normal(rng, (1_000_000, 2))
    layer, exact = Normalization(momentum=0, epsilon=0), features.astype(np.float64)
    outputs = layer([features, features], training=True)
    assert_allclose(outputs, (exact - exact.mean(0)) / exact.std(0), **CLOSE)
    assert_allclose(layer.get_weights()[2:], [exact.mean(0), exact.var(0)], rtol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision(rng, policy):
    features, positions, real = padded(rng)
    ours, theirs = pair(rng)
    # In float16, the squares of these features would overflow, and so would the positions.
    features = tf.cast(200 * features, ours.compute_dtype)
    outputs = ours([features, positions + 1e6], training=True)
    expected = theirs(features[real], training=True)
    assert outputs.dtype == expected.dtype == ours.compute_dtype
    assert_allclose(np.float32(outputs[real]), np.float32(expected), rtol=2**-7)
    assert_allclose(ours.get_weights(), theirs.get_weights(), **CLOSE)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_saves_what_keras_would_learn(rng, jit_compile, tmp_path):
    features, positions, real = padded(rng)
    ours, theirs = pair(rng, momentum=0.6, gamma_regularizer="l2", beta_constraint="unit_norm")
    inputs, rows = [keras.Input((None, 5)), keras.Input((None, 3))], keras.Input((5,))
    model, peer = keras.Model(inputs, ours(inputs)), keras.Model(rows, theirs(rows))
    targets = normal(rng, features.shape) * real[..., None]
    for each, x, y in [
        (model, [features, positions], targets),
        (peer, features[real], targets[real]),
    ]:
        loss = keras.losses.MeanSquaredError("sum")
        each.compile(keras.optimizers.SGD(0.01), loss, jit_compile=jit_compile and each is model)
        each.fit(x, y, batch_size=99, epochs=3, verbose=0)
    assert model.jit_compile is jit_compile
    assert_allclose(ours.get_weights(), theirs.get_weights(), **CLOSE)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(reloaded([features, positions])[real], peer(features[real]), **CLOSE)


def fit_on_two_replicas():
    """Needs a new process, in which the CPU can still be divided."""
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, rng = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), np.random.default_rng(0)
    # In the second batch, one replica has nothing but padding.
    features, positions, _ = padded(rng, (9, 12, 4, 1, 0, 0, 7, 3))
    features, targets = np.nan_to_num(features, posinf=0).clip(-9, 9), normal(rng, (8, 12, 2))

    def fit(strategy, synchronized):
        with strategy.scope():
            inputs = [keras.Input((None, 5)), keras.Input((None, 3))]
            # Its gradient passes through the statistics.
            start = keras.initializers.GlorotUniform(0)
            hidden = keras.layers.Dense(2, kernel_initializer=start)(inputs[0])
            layer = Normalization(momentum=0.5, synchronized=synchronized)
            model = keras.Model(inputs, layer([hidden, inputs[1]]))
            model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=False)
        model.fit([features, positions], targets, batch_size=4, shuffle=False, verbose=0)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    alone = fit(tf.distribute.get_strategy(), False)
    assert_allclose(fit(strategy, True), alone, **CLOSE)
    assert 0.01 < np.abs(fit(strategy, False) - alone).max() < np.inf


def test_synchronized_replicas_learn_what_one_would():
    run_python("-c", f"import {__name__} as tests; tests.fit_on_two_replicas()")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"momentum": 1.5}, ValueError, "momentum must be from 0 to 1"),
        ({"epsilon": -1}, ValueError, "epsilon must be finite and 0 or more"),
        ({"synchronized": "no"}, TypeError, "synchronized must be True or False"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        Normalization(**options)


def test_bad_shapes(rng):
    layer, _ = pair(rng)
    with pytest.raises(ValueError, match="features must have 5 channels"):
        layer([tf.ones((2, 6, 10)), tf.ones((2, 6, 3))])
    with pytest.raises(ValueError, match="features must have a known last dimension"):
        Normalization()([keras.Input((6, None)), keras.Input((6, 3))])
    inputs, demand = [tf.ones((2, 6, 5)), tf.ones((6, 2, 3))], "positions must have a row for each"
    with pytest.raises(ValueError, match=demand):
        layer(inputs)
    specs = [tf.TensorSpec((None, None, size)) for size in (5, 3)]
    with pytest.raises(tf.errors.InvalidArgumentError, match=demand.replace(" ", ".")):
        tf.function(lambda x: layer(x), [specs], autograph=False)(inputs)
