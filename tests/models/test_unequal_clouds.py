"""The networks on packed and ragged batches."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import ROOT, assert_same, normal, run_python
from tests.xla_helpers import CPU, GPU, pretend

SEGMENTER, CLASSIFIER = fx.models.FlexSegmenter, fx.models.FlexClassifier
SIZES = (0, 70, 1, 0, 2, 5, 130, 17, 0)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def ragged(values, sizes=SIZES):
    return tf.RaggedTensor.from_row_lengths(values, sizes)


def batch(rng, sizes=SIZES, dtype="float32"):
    """Overlapping clouds, each in its own units, with a few points that are not finite."""
    positions = np.concatenate([rng.random((n, 3)) * rng.uniform(1, 9, 3) - 1 for n in sizes])
    positions[3::29, 1] = np.nan
    features = normal(rng, (len(positions), 2))
    return ragged(positions.astype(dtype), sizes), ragged(features, sizes)


def packed(inputs):
    return inputs[0].values.numpy(), inputs[1].values.numpy(), inputs[0].row_splits.numpy()


def flat(logits):
    return np.asarray(logits.values if isinstance(logits, tf.RaggedTensor) else logits)


def small(kind, **options):
    """With one scale it is quick to trace."""
    keras.utils.set_random_seed(0)
    return kind(3, **{"widths": (4,), "k": 4} | options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SEGMENTER, {}),
        (SEGMENTER, {"length_scale": 2.0, "dtype": "float64"}),
        (CLASSIFIER, {}),
        (fx.models.VoxelSegmenter, {}),
    ],
)
def test_each_cloud_gets_what_it_gets_alone(kind, options, rng, device):
    model, inputs = small(kind, widths=(4, 6, 8), **options), batch(rng)
    with tf.GradientTape(persistent=True) as tape:
        logits = model(inputs)
        alone = tf.concat(
            [model([x[b][None] for x in inputs])[0] for b in range(len(SIZES))], axis=0
        )
        together = logits if kind is CLASSIFIER else logits.values
        losses = [tf.reduce_sum(tf.sin(x)) for x in (together, alone)]
    assert_allclose(together, tf.reshape(alone, [-1, 3]), atol=1e-5)
    for actual, expected in zip(*(tape.gradient(x, model.weights) for x in losses), strict=True):
        assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    if kind is not CLASSIFIER:
        assert_array_equal(logits.row_splits, inputs[0].row_splits)
    positions, features, row_splits = packed(inputs)
    assert_same(model([positions, features, row_splits]), together)
    assert_same(model([positions, features], row_splits=np.int32(row_splits)), together)
    assert model.compute_output_shape([x.shape for x in packed(inputs)]) == together.shape
    assert model.compute_output_shape([x.shape for x in inputs]) == tuple(logits.shape)


@pytest.mark.parametrize("sizes", [[], [0], [0, 0]])
@pytest.mark.parametrize("kind", [SEGMENTER, CLASSIFIER])
def test_a_batch_with_no_points(kind, sizes):
    inputs = [ragged(tf.zeros((0, channels)), np.int64(sizes)) for channels in (3, 2)]
    logits = flat(small(kind, widths=(4, 6))(inputs))
    assert logits.shape == (len(sizes) if kind is CLASSIFIER else 0, 3)
    assert np.isfinite(logits).all()


def test_clouds_whose_channels_are_ragged_too(rng):
    model, inputs = small(SEGMENTER), batch(rng, (5, 9))
    stacked = [tf.ragged.stack(list(x)) for x in inputs]
    assert stacked[1].shape[-1] is None
    assert_same(model(stacked).values, model(inputs).values)


@pytest.mark.parametrize("policy", ["mixed_bfloat16"], indirect=True)
def test_mixed_precision_at_map_coordinates(policy, rng):
    positions, features = batch(rng, dtype="float64")
    model, positions = small(SEGMENTER, widths=(4, 6)), positions + np.array([0, 6_277_500, 0])
    logits = model([positions, features])
    assert logits.dtype == "float32"
    expected = model([positions[6][None], features[6][None]])[0]
    assert_allclose(logits[6], expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize(
    "form", ["indices", "one-hot", "class weights", "cloud weights", "point weights", "packed"]
)
def test_loss_and_metrics_count_the_labelled_points(form, rng):
    model, inputs = small(SEGMENTER), batch(rng)
    labels = rng.integers(-1, 3, sum(SIZES))
    of_points, of_clouds = rng.random(len(labels), np.float32), rng.random(len(SIZES), np.float32)
    given, weights = {
        "indices": ({}, np.ones(len(labels))),
        "one-hot": ({"class_weight": {1: 9}}, np.where(labels == 1, 9.0, 1)),
        "class weights": ({"class_weight": {1: 9}}, np.where(labels == 1, 9.0, 1)),
        "cloud weights": ({"sample_weight": of_clouds}, np.repeat(of_clouds, SIZES)),
        "point weights": ({"sample_weight": ragged(of_points)}, of_points),
        "packed": ({"sample_weight": of_points}, of_points),
    }[form]
    counted = (labels >= 0) & np.isfinite(inputs[0].values).all(1)
    truth, logits, weights = labels[counted], flat(model(inputs))[counted], weights[counted]
    loss, x, y = cross_entropy, inputs, ragged(labels)
    if form == "one-hot":
        loss, y = keras.losses.CategoricalCrossentropy(True), ragged(fx.one_hot(labels, 3))
    if form == "packed":
        x, y = packed(inputs), labels
    model.compile("sgd", loss, weighted_metrics=["accuracy"], run_eagerly=True)
    logs = model.train_on_batch(x, y, **given)
    accuracy = np.average(truth == logits.argmax(1), weights=weights)
    assert_allclose(logs, [cross_entropy(truth, logits, weights), accuracy], rtol=1e-5)


@pytest.mark.parametrize("kind", [SEGMENTER, pytest.param(CLASSIFIER, marks=pytest.mark.slow)])
def test_fit_evaluate_and_predict_from_ragged_batches(kind, rng):
    sizes = [0, 1, *rng.integers(2, 60, 9)]
    positions, features = batch(rng, sizes)
    labels = ragged(np.int32(features.values[:, 0] > 0), sizes)
    if kind is CLASSIFIER:
        labels = np.arange(len(sizes)) % 2
        features += labels[:, None, None].astype("float32") * 3

    def examples():
        for b in range(len(sizes)):
            yield (positions[b], features[b]), labels[b]

    rows = tf.TensorSpec([None, 3]), tf.TensorSpec([None, 2])
    label = tf.TensorSpec([None] * (kind is SEGMENTER), tf.int32)
    clouds = tf.data.Dataset.from_generator(examples, output_signature=(rows, label))
    batches = clouds.apply(tf.data.experimental.assert_cardinality(11)).ragged_batch(4).cache()
    model = small(kind, widths=(8,))
    model.compile(keras.optimizers.Adam(0.03), cross_entropy, metrics=["accuracy"])
    model.fit(batches.repeat(25), class_weight={0: 1, 1: 2}, shuffle=False, verbose=0)
    assert model.evaluate(batches, verbose=0)[1] > 0.9
    predicted, expected = model.predict(batches, verbose=0), model([positions, features])
    assert_allclose(flat(predicted), flat(expected), atol=1e-4)
    if kind is SEGMENTER:
        assert_array_equal(predicted.row_lengths(), sizes)


@pytest.mark.parametrize("kind", [SEGMENTER, CLASSIFIER])
def test_packed_arrays_are_batched_by_cloud(kind, rng):
    # With as many points as row splits, Keras would take the arrays for 40 samples.
    sizes = [0] * 36 + [15, 5, 20]
    model, inputs = small(kind), batch(rng, sizes)
    x, y = packed(inputs), rng.integers(0, 3, 39 if kind is CLASSIFIER else 40)
    model.compile(keras.optimizers.SGD(0.0), cross_entropy, run_eagerly=True)
    predicted = model.predict(x, batch_size=19, verbose=0)
    assert isinstance(predicted, np.ndarray)
    assert_allclose(predicted, flat(model(inputs)), atol=1e-5)
    expected = model.compute_loss(x, y, model(x))
    assert_allclose(model.evaluate(x, y, 39, verbose=0), expected, rtol=1e-5)
    history = model.fit(x, y, 39, validation_data=(x, y), verbose=0).history
    assert_allclose([history["loss"], history["val_loss"]], [[expected]] * 2, rtol=1e-5)


def test_packed_and_ragged_datasets_give_one_loss(rng):
    model, sizes = small(CLASSIFIER), [(90, 80), (3, 4)]
    model.compile(loss=cross_entropy, run_eagerly=True)
    inputs, labels = [batch(rng, pair) for pair in sizes], np.int32([[0, 1], [2, 2]])
    expected = np.mean([cross_entropy(y, model(x)) for x, y in zip(inputs, labels, strict=True)])
    for form in (packed, tuple):
        batches = ((form(x), y) for x, y in zip(inputs, labels, strict=True))
        assert_allclose(model.evaluate(batches, steps=2, verbose=0), expected, rtol=1e-5)


@pytest.mark.parametrize("widths", [(4,), pytest.param((4, 4, 4), marks=pytest.mark.slow)])
def test_xla_is_given_up_after_the_first_batch(widths, monkeypatch, rng):
    model, inputs = small(SEGMENTER, widths=widths), batch(rng)
    labels = ragged(rng.integers(0, 3, sum(SIZES)))
    pretend(monkeypatch, "", [CPU, GPU], [CPU])
    model.compile(keras.optimizers.SGD(0.0), cross_entropy)
    assert model.jit_compile is True
    data = tf.data.Dataset.from_tensors((inputs, labels, np.ones(len(SIZES), "float32")))
    model.make_test_function()
    compiled = model.test_function
    loss = model.evaluate(data, verbose=0)
    assert model.jit_compile is False
    assert model.test_function is not compiled
    assert_allclose(loss, model.compute_loss(inputs, labels, model(inputs)), rtol=1e-4)


def test_in_a_functional_model(rng):
    symbols = [keras.Input((None, channels), ragged=True) for channels in (3, 2)]
    inner, inputs = small(SEGMENTER), list(batch(rng))
    model = keras.Model(symbols, inner(symbols))
    assert model.output.ragged
    assert_same(model(inputs).values, inner(inputs).values)


def test_keras_exports_a_model_that_holds_one_which_was_built_on_packed_clouds(rng, tmp_path):
    symbols = [keras.Input((3,)), keras.Input((2,)), keras.Input((), dtype="int64")]
    inner, inputs = small(CLASSIFIER), list(packed(batch(rng)))
    keras.Model(symbols, inner(symbols[:2], row_splits=symbols[2])).export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    assert_allclose(served.serve(inputs), inner(inputs), atol=1e-5)


RELOAD = """
import sys, numpy as np, tensorflow as tf
folder, library = sys.argv[1:]
tf.load_op_library(library)
positions, features, splits = np.load(folder + "/inputs.npz").values()
ragged = [tf.RaggedTensor.from_row_splits(x, splits) for x in (positions, features)]
served = tf.saved_model.load(folder + "/exported")
np.savez(
    folder + "/outputs.npz",
    served.serve(ragged).values,
    served.serve([positions, features, splits]),
    tf.boolean_mask(
        served.serve([x.to_tensor(np.nan) for x in ragged]), tf.sequence_mask(np.diff(splits))
    ),
)
assert set(served.signatures["serving_default"].structured_input_signature[1]) == {
    "positions", "features"
}
"""


def test_a_reloaded_model_exports_every_form_of_batch(rng, tmp_path):
    model, inputs = small(SEGMENTER), batch(rng)
    model(batch(rng, (4, 9)))
    model.save(tmp_path / "model.keras")
    keras.saving.load_model(tmp_path / "model.keras").export(tmp_path / "exported", verbose=False)
    np.savez(tmp_path / "inputs.npz", *packed(inputs))
    run_python("-c", RELOAD, tmp_path, fx.library_path())
    outputs = list(np.load(tmp_path / "outputs.npz").values())
    assert_allclose(outputs, [flat(model(inputs))] * 3, atol=1e-5)


def test_a_released_classifier_takes_ragged_batches_and_a_ragged_signature(tmp_path):
    *inputs, logits = np.load(ROOT / "tests/stored/classifier-0.1.npz").values()
    model = keras.saving.load_model(ROOT / "tests/stored/classifier-0.1.keras")
    specs = [tf.RaggedTensorSpec([None, None, x.shape[-1]], x.dtype, 1) for x in inputs]
    model.export(tmp_path, input_signature=[specs], verbose=False)
    served, sizes = tf.saved_model.load(tmp_path), [inputs[0].shape[1]] * len(logits)
    served_logits = served.serve([ragged(np.concatenate(x), sizes) for x in inputs])
    assert_allclose(served_logits, logits, atol=1e-5)


POINTS, ONES = tf.zeros((6, 3)), tf.ones((6, 2))
CLOUDS = ragged(POINTS, [2, 4])
WHEN_RUN = tf.errors.InvalidArgumentError


@pytest.mark.parametrize(
    ("inputs", "keywords", "error", "message"),
    [
        ([POINTS, ONES], {}, ValueError, r"or \[P, 3\] with row_splits"),
        ([POINTS, ONES, np.array([0, 2, 5])], {}, WHEN_RUN, "row_splits must end at"),
        ([POINTS, ONES[:5], np.array([0, 6])], {}, ValueError, "features must have one row"),
        ([POINTS, ONES, np.array([0, 6])], {"row_splits": [0, 6]}, ValueError, "got both"),
        ([POINTS[None], ONES[None], np.array([0, 1])], {}, ValueError, "positions must have"),
        ([CLOUDS, ONES, np.array([0, 6])], {}, ValueError, "has its own row splits"),
        ([CLOUDS, ragged(ONES, [4, 2])], {}, WHEN_RUN, "same row splits as positions"),
        ([CLOUDS, ragged(ONES, [2, 4, 0])], {}, WHEN_RUN, "same row splits as positions"),
        ([CLOUDS, tf.ones((2, 4, 2))], {}, ValueError, "features must have one row"),
        ([POINTS[None], ragged(ONES, [6])], {}, ValueError, "need ragged positions"),
        ([tf.ragged.constant([[[0.0] * 3, [0.0]]]), ONES[:2]], {}, WHEN_RUN, "number of channels"),
    ],
)
def test_bad_batches(inputs, keywords, error, message):
    with pytest.raises(error, match=message):
        small(SEGMENTER)(inputs, **keywords)


@pytest.mark.parametrize(
    ("labels", "weights", "error", "message"),
    [
        (ragged([0] * 6, [4, 2]), None, WHEN_RUN, "labels must have the same row splits"),
        (np.zeros((2, 4)), None, ValueError, "labels must have one row"),
        (ragged([0] * 6, [2, 4]), np.ones(6), WHEN_RUN, "one weight for each cloud"),
        (np.zeros(6), np.ones(2), ValueError, "sample_weight must have one row"),
    ],
)
def test_labels_and_weights_that_do_not_fit(labels, weights, error, message):
    model = small(SEGMENTER)
    model.compile(loss=cross_entropy, run_eagerly=True)
    with pytest.raises(error, match=message):
        model.test_on_batch([CLOUDS, ragged(ONES, [2, 4])], labels, weights)
