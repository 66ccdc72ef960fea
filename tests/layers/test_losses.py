"""`fx.losses.Chamfer`, alone and in a compiled model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import normal

Chamfer = fx.losses.Chamfer
NAN, INF = np.nan, np.inf


def padded(clouds):
    return keras.utils.pad_sequences(clouds, dtype=clouds[0].dtype, padding="post", value=NAN)


def ragged(clouds):
    return tf.RaggedTensor.from_row_splits(*fx.pack(clouds))


def clouds_of(rng, *sizes):
    return [normal(rng, (size, 3)) for size in sizes]


def reference(truth, predicted):
    pairs = zip(truth, predicted, strict=True)
    squares = [np.sum((np.float64(a)[:, None] - np.float64(b)) ** 2, -1) for a, b in pairs]
    return np.array([each.min(0).mean() + each.min(1).mean() for each in squares])


@pytest.mark.parametrize("true_form", [padded, ragged, tf.ragged.stack])
@pytest.mark.parametrize("predicted_form", [padded, ragged])
def test_values_and_gradients(rng, true_form, predicted_form):
    truth, predicted = clouds_of(rng, 9, 1, 5), clouds_of(rng, 2, 7, 4)
    given = tf.nest.map_structure(tf.identity, predicted_form(predicted), expand_composites=True)
    values = getattr(given, "values", given)
    with tf.GradientTape() as tape:
        tape.watch(values)
        losses = Chamfer(None)(true_form(truth), given)
    assert_allclose(losses, reference(truth, predicted), rtol=1e-5)

    gradient, real = tape.gradient(losses, values).numpy(), np.isfinite(values)
    assert_array_equal(gradient[~real], 0)
    steps = [1e-6 * rng.normal(size=cloud.shape) for cloud in predicted]
    change = reference(truth, map(np.add, predicted, steps)) - reference(truth, predicted)
    assert_allclose(gradient[real] @ np.concatenate(steps).ravel(), change.sum(), rtol=1e-4)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_sample_weights_and_reductions(rng, shape):
    truth, predicted = clouds_of(rng, 3, 1, 2), clouds_of(rng, 2, 3, 3)
    weights = np.array([0.5, 0, 4])
    each = weights * reference(truth, predicted)
    inputs = padded(truth), ragged(predicted), weights.reshape(shape)
    assert_allclose(Chamfer()(*inputs), each.mean(), rtol=1e-5)
    assert_allclose(Chamfer("sum")(*inputs), each.sum(), rtol=1e-5)
    assert_allclose(Chamfer("mean_with_sample_weight")(*inputs), each.sum() / 4.5, rtol=1e-5)
    assert_allclose(np.ravel(Chamfer(None)(*inputs)), each, rtol=1e-5)


@pytest.mark.parametrize(
    ("truth", "predicted", "if_dense", "if_ragged"),
    [
        ([[0, 0]], [[NAN, NAN], [NAN, NAN]], NAN, NAN),
        ([[0, 0]], [[1, 0], [NAN, NAN]], 2, NAN),
        ([[0, 0]], [[1, 0], [NAN, 0]], NAN, NAN),
        ([[0, 0]], [[1, 0], [INF, -INF]], NAN, NAN),
        ([[0, 0]], [], NAN, NAN),
        ([[0, 0], [INF, 0], [NAN, 0]], [[1, 0]], 2, 2),
        ([[NAN, NAN]], [[1, 0]], 0, 0),
        ([], [], 0, 0),
        ([], [[INF, 0]], NAN, NAN),
    ],
)
def test_what_is_padding_and_what_has_diverged(truth, predicted, if_dense, if_ragged):
    truth = [np.float32(truth).reshape(-1, 2), np.float32([[0, 0]])]
    predicted = [np.float32(predicted).reshape(-1, 2), np.float32([[0, 2]])]
    for form in (padded, ragged):
        assert_array_equal(Chamfer(None)(form(truth), padded(predicted)), [if_dense, 8])
        assert_array_equal(Chamfer(None)(form(truth), ragged(predicted)), [if_ragged, 8])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("origin", "true_type", "predicted_type"),
    [
        (6_277_500, "float64", "float64"),
        (6_277_500, "float64", "float32"),
        (6_277_500, "float32", "float64"),
        (5000, "float32", "float16"),
    ],
)
def test_positions_are_never_narrowed(rng, origin, true_type, predicted_type):
    truth = (origin + rng.normal(size=(2, 9, 3)) / 4).astype(true_type)
    predicted = (origin + rng.normal(size=(2, 5, 3)) / 4).astype(predicted_type)
    expected = reference(truth, predicted).mean()
    assert_allclose(Chamfer()(truth, predicted), expected, rtol=1e-5)
    narrow = Chamfer(dtype="float16")(truth, predicted)
    assert narrow.dtype == tf.float16
    assert_allclose(narrow, expected, rtol=2e-3)


@pytest.mark.parametrize(("form", "jit_compile"), [(padded, True), (ragged, False)])
def test_a_model_learns_reloads_and_shows_divergence(rng, form, jit_compile, tmp_path):
    keras.utils.set_random_seed(0)
    truth, codes, weights = clouds_of(rng, 3, 2), np.eye(2), np.array([1.0, 3.0])
    inputs = keras.Input((2,))
    model = keras.Model(inputs, keras.layers.Reshape((8, 3))(keras.layers.Dense(24)(inputs)))
    model.compile(keras.optimizers.SGD(0.05), Chamfer("sum", "mine"), jit_compile=jit_compile)
    first = weights @ reference(truth, model(codes))
    losses = model.fit(codes, form(truth), sample_weight=weights, epochs=10, verbose=0).history
    assert_allclose(losses["loss"][0], first, rtol=1e-5)
    assert losses["loss"][-1] < first / 2

    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert isinstance(model.loss, Chamfer)
    assert model.loss.name == "mine"
    expected = reference(truth, model(codes)).sum()
    assert_allclose(model.evaluate(codes, form(truth), verbose=0), expected, rtol=1e-5)
    model.set_weights([NAN * weight for weight in model.get_weights()])
    assert np.isnan(model.evaluate(codes, form(truth), verbose=0))


def test_a_ragged_prediction_in_fit(rng):
    truth, given = clouds_of(rng, 3, 6), clouds_of(rng, 5, 2)
    inputs = keras.Input((None, 3), ragged=True)
    points, splits = fx.layers.Pack()(inputs)
    moved = keras.layers.Dense(3, kernel_initializer="identity")(points)
    model = keras.Model(inputs, fx.layers.Unpack()(moved, row_splits=splits))
    model.compile("sgd", Chamfer())
    first, second = model.fit(ragged(given), ragged(truth), epochs=2, verbose=0).history["loss"]
    assert_allclose(first, reference(truth, given).mean(), rtol=1e-5)
    assert second < first


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5, 3), (5, 3)], r"y_true must have shape \[B, N, D\]"),
        ([(2, 5, 3), (2, 5, 2)], "y_pred must have shape .* with D = 3"),
        ([(2, 5, 3), (1, 5, 3)], "y_pred must have shape .* with B = 2"),
        ([(2, 2, 3), (2, 2, 3), (2, 2)], "sample_weight must have one value for each cloud"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        Chamfer()(*map(np.ones, shapes))
