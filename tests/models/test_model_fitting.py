"""Class weights in `fit`, and the `VoxelSegmenter`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_flexops as fx
from tf_flexops.models._voxel_pyramid import build_levels

cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def clouds(rng, batch, n):
    return [rng.random((batch, n, 3), np.float32) * 3, rng.normal(size=(batch, n, 2)).astype("f")]


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (fx.models.FlexSegmenter, "arrays"),
        (fx.models.FlexSegmenter, "one-hot"),
        (fx.models.VoxelSegmenter, "dataset"),
    ],
)
def test_each_point_has_the_weight_of_its_class(kind, form, rng):
    model, inputs = kind(3, widths=(8,)), clouds(rng, 4, 30)
    labels, weights = rng.integers(-1, 3, (4, 30)), {0: 1, 1: 100}
    truth, logits = labels[labels >= 0], model(inputs).numpy()[labels >= 0]
    weighted = cross_entropy(truth, logits, np.where(truth == 1, 100.0, 1))
    loss, given = cross_entropy, labels
    if form == "one-hot":
        loss, given = keras.losses.CategoricalCrossentropy(True), fx.one_hot(labels, 3).numpy()
    model.compile(keras.optimizers.SGD(0.0), loss, jit_compile=False)
    data = (
        [tf.data.Dataset.from_tensors((tuple(inputs), given))]
        if form == "dataset"
        else [inputs, given]
    )

    def fit(**options):
        return model.fit(*data, shuffle=False, verbose=0, **options).history["loss"]

    assert_allclose(fit(class_weight=weights), weighted, rtol=1e-4)
    assert_allclose(fit(), cross_entropy(truth, logits), rtol=1e-4)
    model.reset_metrics()
    assert_allclose(model.train_on_batch(inputs, given, class_weight=weights), weighted, rtol=1e-4)
    with pytest.raises(ValueError, match="class_weight or sample_weight, not both"):
        model.train_on_batch(inputs, given, np.ones(4), weights)


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return fx.models.VoxelSegmenter(3, widths=(8, 12, 16))


@pytest.mark.parametrize("n", [0, 1, 2, 300])
def test_any_number_of_points(model, rng, n):
    logits = model(clouds(rng, 2, n))
    assert logits.shape == (2, n, 3)
    assert np.isfinite(logits).all()


def test_padding_order_repeats_and_other_clouds_change_nothing(model, rng):
    positions, features = clouds(rng, 1, 300)
    expected = model([positions, features])[0]
    rows = rng.permutation(900)[:600].reshape(2, 300)
    batch = clouds(rng, 3, 900)
    batch[0][1:], batch[1][1:] = np.nan, np.nan
    batch[0][1, rows], batch[1][1, rows] = positions, features
    logits = model(batch).numpy()
    assert not logits[2].any()
    assert not np.delete(logits[1], rows, 0).any()
    assert_allclose(logits[1, rows], [expected] * 2, atol=1e-3)


@pytest.mark.parametrize("policy", ["mixed_bfloat16"], indirect=True)
def test_mixed_precision_and_export(model, policy, rng, tmp_path):
    inputs, mixed = clouds(rng, 2, 200), fx.models.VoxelSegmenter(3, widths=model.widths)
    expected, _ = model(inputs), mixed(inputs)
    mixed.set_weights(model.get_weights())
    assert mixed(inputs).dtype == "float32"
    assert_allclose(mixed(inputs), expected, atol=0.1 * np.abs(expected).max())
    model.export(tmp_path, verbose=False)
    inputs = clouds(rng, 3, 50)
    exported = tf.saved_model.load(tmp_path)
    assert_allclose(exported.serve(inputs), model(inputs), atol=1e-4)


def test_tensorflow_can_optimise_the_graph(model, rng, capfd):
    inputs = clouds(rng, 2, 50)
    assert_allclose(tf.function(model)(inputs), model(inputs), atol=1e-4)
    assert "has an empty op name" not in capfd.readouterr().err


def test_shapes_are_those_of_the_neighbours_covariance(rng):
    points = rng.random((400, 3)) * [6, 6, 1] + [770_500, 6_277_500, 100]
    [level] = build_levels(tf.constant(points), tf.constant([0, 400], tf.int64), 0.3, 1, 16)
    for neighbors, shape in zip(level.neighbors.numpy(), level.shapes.numpy(), strict=True):
        around = level.positions.numpy()[neighbors[neighbors >= 0]]
        covariance = np.cov(around.T, bias=True)
        flatness = np.log(np.sqrt(np.linalg.eigvalsh(covariance)[0]) + 0.005) + 3.5
        assert_allclose(shape[[0, 2]], [flatness, 5 * covariance[2, 2] ** 0.5], atol=1e-3)
