"""FlexSegmenter and FlexClassifier."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.helpers import assert_same, normal, run_python

KINDS = [fx.models.FlexSegmenter, fx.models.FlexClassifier]
kinds = pytest.mark.parametrize("kind", KINDS)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def clouds(rng, batch, n):
    return [rng.random((batch, n, 3), np.float32), normal(rng, (batch, n, 2))]


def small(kind, **options):
    keras.utils.set_random_seed(0)
    return kind(3, widths=(8, 12), k=8, **options)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return request.param(3)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 17, 300])
def test_any_number_of_points(model, rng, n):
    inputs = clouds(rng, 2, n)
    logits = model(inputs)
    assert logits.shape == model.compute_output_shape([x.shape for x in inputs])
    assert np.isfinite(logits).all()
    assert_same(model(inputs), logits)


def test_equal_points_and_a_far_outlier(model, rng):
    positions, features = clouds(rng, 2, 200)
    positions[0], positions[1, 0] = 7, -1e7
    with tf.GradientTape() as tape:
        logits = model([positions, features])
    assert np.abs(logits).max() < 100
    assert all(np.isfinite(grad).all() for grad in tape.gradient(logits, model.trainable_weights))
    finest = model.encode([tf.constant(positions), tf.constant(features)])[1][0].positions
    assert len(np.unique(finest[1], axis=0)) == 200


def test_padding_order_units_and_other_clouds_change_nothing(model, rng):
    positions, features = clouds(rng, 1, 333)
    expected = model([positions, features])[0]
    rows = rng.permutation(900)[:333]
    batch = clouds(rng, 3, 900)
    batch[0][1:], batch[1][1:] = np.nan, np.nan
    batch[0][1, rows], batch[1][1, rows] = 64 * positions[0], features[0]
    logits = model(batch).numpy()
    assert np.isfinite(logits).all()
    if logits.ndim == 3:
        assert not np.delete(logits[1], rows, 0).any()
        logits = logits[:, rows]
    assert_allclose(logits[1], expected, atol=1e-4)


def test_a_point_sees_far_beyond_its_neighbours(rng):
    model, (positions, features) = fx.models.FlexSegmenter(3), clouds(rng, 1, 1000)
    before = model([positions, features])
    features[0, 0] += 100
    assert np.mean(np.any(model([positions, features]) != before, -1)) > 0.9


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
@pytest.mark.parametrize(("origin", "dtype"), [(5000, "float32"), (6_277_500, "float64")])
@kinds
def test_mixed_precision_keeps_the_neighbours(kind, policy, rng, origin, dtype):
    positions = (origin + 0.01 * rng.permutation(np.indices((7, 7, 7)).reshape(3, -1).T))[None]
    inputs = [tf.constant(positions, dtype), tf.constant(normal(rng, (1, 343, 2)))]
    mixed, full = small(kind), small(kind, dtype="float32")
    mixed(inputs), full(inputs)
    full.set_weights(mixed.get_weights())
    encoded, scales, order = mixed.encode(inputs)
    expected, expected_scales, _ = full.encode(inputs)
    assert (encoded[-1].dtype, expected[-1].dtype) == (policy.removeprefix("mixed_"), "float32")
    assert_same(scales[1], expected_scales[1])
    assert_same(scales[0].neighbors, fx.knn(positions.astype(dtype)[:, order[0]], 8).indices)
    assert mixed(inputs).dtype == "float32"
    assert_allclose(mixed(inputs), full(inputs), atol=0.1 * np.abs(full(inputs)).max())


@pytest.mark.parametrize(
    "policy", ["float32", pytest.param("mixed_float16", marks=pytest.mark.slow)], indirect=True
)
@kinds
def test_fit_learns_shapes(kind, policy, rng):
    """Flat sheets against upright ones, with padding and unlabelled rows."""
    positions, features = clouds(rng, 32, 64)
    labels = np.arange(32) % 2
    positions[labels == 0, :, 2], positions[labels == 1, :, 0] = 0, 0
    positions[:, 50:] = np.nan
    if kind is fx.models.FlexSegmenter:
        labels = np.repeat(labels[:, None], 64, 1)
    labels[rng.random(labels.shape) < 0.2] = -1
    model = small(kind)
    model.compile(keras.optimizers.Adam(0.01), cross_entropy, metrics=["accuracy"])
    # One endless dataset, since Keras starts a new iterator over arrays for each epoch.
    batches = tf.data.Dataset.from_tensor_slices(((positions, 0 * features + 1), labels))
    batches = batches.shuffle(32, seed=0).batch(8, drop_remainder=True).repeat()
    history = model.fit(batches, epochs=25, steps_per_epoch=4, shuffle=False, verbose=0).history
    assert history["accuracy"][-1] > 0.95
    assert history["loss"][-1] < history["loss"][0] / 3


@pytest.mark.parametrize("form", ["indices", "column", "one-hot"])
@kinds
def test_unlabelled_rows_are_left_out_of_loss_and_metrics(kind, form, rng):
    model, inputs = small(kind), clouds(rng, 12, 20)
    inputs[0][:, 15:] = np.nan
    logits = model(inputs).numpy()
    labels = rng.integers(-1, 3, logits.shape[:-1])
    weights = rng.random(12, np.float32)
    counted = (labels >= 0) & (np.arange(20) < 15 if labels.ndim == 2 else True)
    truth, guesses = labels[counted], logits[counted].argmax(-1)
    row_weights = weights[np.nonzero(counted)[0]]
    one_hot = form == "one-hot"
    model.compile(
        loss=keras.losses.CategoricalCrossentropy(from_logits=True) if one_hot else cross_entropy,
        metrics=[
            "accuracy",
            keras.metrics.MeanIoU(3, "iou", sparse_y_true=not one_hot, sparse_y_pred=False),
        ],
        run_eagerly=True,
    )
    given = {"indices": labels, "column": labels[..., None], "one-hot": fx.one_hot(labels, 3)}
    logs = model.test_on_batch(inputs, given[form], weights, return_dict=True)
    assert_allclose(logs["loss"], cross_entropy(truth, logits[counted], row_weights), rtol=1e-5)
    assert_allclose(logs["accuracy"], np.mean(truth == guesses), rtol=1e-5)
    assert_allclose(logs["iou"], keras.metrics.MeanIoU(3)(truth, guesses), rtol=1e-5)
    model.reset_metrics()
    assert model.test_on_batch(inputs, 0 * given[form] - (not one_hot))[0] == 0


RELOAD = """
import sys, keras, numpy as np, tensorflow as tf, tf_flexops
for stem in sys.argv[1:]:
    inputs = list(np.load(stem + ".npz").values())
    exported = tf.saved_model.load(stem)
    np.save(stem, [keras.saving.load_model(stem + ".keras")(inputs), exported.serve(inputs)])
"""


def test_saved_and_exported_models_run_on_another_size_in_a_new_process(rng, tmp_path):
    expected = {}
    for kind, dtype in zip(KINDS, ("float64", "float32"), strict=True):
        model, stem = small(kind, length_scale=0.3), tmp_path / kind.__name__
        first, second = ([p.astype(dtype), f] for p, f in (clouds(rng, 2, 30), clouds(rng, 3, 71)))
        model(first)
        model.save(f"{stem}.keras")
        model.export(stem, verbose=False)
        np.savez(stem, *second)
        expected[stem] = model(second)
    run_python("-c", RELOAD, *expected)
    for stem, logits in expected.items():
        assert_allclose(np.load(f"{stem}.npy"), [logits] * 2, atol=1e-5)


@kinds
def test_as_a_layer_of_a_functional_model(kind, rng):
    symbols, inner = [keras.Input((None, 3)), keras.Input((None, 2))], small(kind)
    inputs = clouds(rng, 2, 9)
    assert_same(keras.Model(symbols, inner(symbols))(inputs), inner(inputs))


@pytest.mark.parametrize(
    ("options", "shapes", "message"),
    [
        ({"num_classes": 0}, [], "num_classes must be at least 1"),
        ({"widths": ()}, [], "widths must list the channels of each scale"),
        ({"widths": (8, 0)}, [], "widths must be at least 1"),
        ({"length_scale": np.nan}, [], "length_scale must be finite and above 0"),
        ({}, [(1, 4, 3)], r"takes \[positions, features\], optionally .* got 1"),
        ({}, [(4, 3), (4, 2)], r"positions must have shape \[B, N, 3\]"),
        ({}, [(1, 4, 2), (1, 4, 2)], r"positions must have shape \[B, N, 3\]"),
        ({}, [(1, 4, 3), (1, 4, 0)], "for points with no attributes, give ones"),
        ({}, [(1, 4, 3), (1, 1, 2)], "features must have one row for each of positions"),
    ],
)
def test_bad_arguments(options, shapes, message):
    with pytest.raises(ValueError, match=message):
        fx.models.FlexSegmenter(**{"num_classes": 2} | options)(list(map(tf.zeros, shapes)))
