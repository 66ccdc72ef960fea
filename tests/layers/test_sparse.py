"""The sparse layers, alone and in a U-Net that goes from points to cells and back."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.python.eager import context

import tf_flexops as fx
from tests.cells import PADDING, dense_convolution, distinct_cells
from tests.helpers import assert_close, assert_same, both_convolutions, normal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SIZES = (60, 0, 25)


@both_convolutions
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (2, 2, 1), (3, 2, 2), (4, 3, 2)]
)
def test_equals_the_dense_convolution(rng, size, stride, dilation, transpose):
    fine = distinct_cells(rng, 150)
    coarse = fx.layers.Voxelize(stride)(fine).cells.numpy()
    cells, queries = (coarse, fine) if transpose else (fine, coarse)
    features = normal(rng, (len(cells), 3), "float64")
    kind = fx.layers.SparseConvTranspose if transpose else fx.layers.SparseConv
    layer = kind(2, size, stride, dilation, bias_initializer="random_normal", dtype="float64")
    output = layer([features, cells, queries])
    kernel, bias = layer.get_weights()
    expected = dense_convolution(features, cells, queries, kernel, stride, dilation, transpose)
    assert_close(output, expected + bias, "float64")


def test_the_features_of_padded_cells_have_no_effect(rng):
    cells, features = distinct_cells(rng, 40)[None], normal(rng, (1, 40, 3))
    cells[:, 30:], features[:, 30:] = PADDING, np.nan
    layer = fx.layers.SparseConv(2)

    def run(rows):
        with tf.GradientTape() as tape:
            output = layer([features[:, :rows], cells[:, :rows]])[:, :30]
        return [output, *tape.gradient(output, layer.trainable_weights)]

    for actual, expected in zip(run(40), run(30), strict=True):
        assert_allclose(actual, expected, atol=1e-5, equal_nan=False)


def u_net(points, features, row_splits=None):
    keras.utils.set_random_seed(0)
    layers = fx.layers
    fine = layers.Voxelize(0.5)([points, features], row_splits=row_splits)
    coarse = layers.Voxelize(2)(fine.cells, row_splits=fine.row_splits)
    skip = layers.SparseConv(4, activation="relu")([fine.features, fine.cells], fine.row_splits)
    x = layers.SparseConv(4, 2, 2)(
        [skip, fine.cells, coarse.cells], fine.row_splits, coarse.row_splits
    )
    x = layers.SparseConvTranspose(4, 2, 2)(
        [x, coarse.cells, fine.cells], coarse.row_splits, fine.row_splits
    )
    x = layers.SparseConv(2)([x + skip, fine.cells], fine.row_splits)
    inputs = [points, features] + ([] if row_splits is None else [row_splits])
    return keras.Model(inputs, layers.Group()([x, fine.inverse]))


def batch_u_net(ragged=False):
    return u_net(*(keras.Input((None, width), ragged=ragged) for width in (3, 2)))


@pytest.fixture
def ragged(rng):
    return [
        tf.RaggedTensor.from_row_lengths(normal(rng, (sum(SIZES), width)), SIZES)
        for width in (3, 2)
    ]


def padded(ragged):
    return [part.to_tensor(np.nan) for part in ragged]


def test_every_form_of_batch_gives_the_same_outputs_and_gradients(ragged):
    def run(model, outputs):
        with tf.GradientTape() as tape:
            output = outputs(model)
            loss = tf.reduce_sum(tf.sin(output))
        return [output, *tape.gradient(loss, model.trainable_weights)]

    points, features = ragged
    alone = u_net(keras.Input((3,)), keras.Input((2,)))
    expected = run(
        alone, lambda model: tf.concat([model([points[b], features[b]]) for b in range(3)], 0)
    )
    assert all(np.any(part) for part in expected)
    packed = u_net(keras.Input((3,)), keras.Input((2,)), keras.Input((), dtype="int64"))
    for model, outputs in [
        (packed, lambda model: model([points.values, features.values, points.row_splits])),
        (batch_u_net(ragged=True), lambda model: model(ragged)),
        (batch_u_net(), lambda model: model(padded(ragged))[tf.sequence_mask(SIZES)]),
    ]:
        for actual, wanted in zip(run(model, outputs), expected, strict=True):
            assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, equal_nan=False)


def test_fits_saves_and_exports_on_ragged_batches(ragged, tmp_path):
    model = batch_u_net(ragged=True)
    model.compile(keras.optimizers.Adam(0.03), "mse")
    batches = tf.data.Dataset.from_tensors((tuple(ragged), ragged[1].values))
    losses = model.fit(batches, epochs=20, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    model.save(tmp_path / "model.keras")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(ragged), model(ragged))
    fx.models.export(model, tmp_path / "exported", verbose=False)
    served = tf.saved_model.load(tmp_path / "exported")
    assert_allclose(served.serve(ragged), model(ragged), atol=1e-5)


@pytest.mark.slow
def test_xla_trains_on_padded_batches(ragged):
    def trained(jit):
        model = batch_u_net()
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit)
        assert model.jit_compile is jit
        model.train_on_batch(padded(ragged), ragged[1].to_tensor())
        return model.get_weights()

    for compiled, plain in zip(trained(True), trained(False), strict=True):
        assert_allclose(compiled, plain, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("form", ["padded", "ragged"])
def test_layers_on_the_same_cells_search_once_in_a_graph(ragged, form):
    function = tf.function(batch_u_net(form == "ragged"), autograph=False)
    with context.collect_graphs(optimized=True) as graphs:
        function(ragged if form == "ragged" else padded(ragged))
    nodes = [node.op for graph in graphs for node in graph.node]
    assert nodes.count("Flexops>VoxelNeighbors") == 3  # for four layers


def test_a_ready_table_gives_what_the_cells_give(rng, tmp_path):
    inputs = [keras.Input((5,)), keras.Input((2,), dtype="int32")]
    layer = fx.layers.SparseConv(3, dilation_rate=2)
    table = fx.layers.VoxelNeighbors(dilation_rate=2)(inputs[1])
    keras.Model(inputs, layer(inputs[0], neighbors=table)).save(tmp_path / "model.keras")
    arrays = [normal(rng, (30, 5)), distinct_cells(rng, 30, 2)]
    assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(arrays), layer(arrays))


def test_the_default_initialiser_keeps_the_spread_on_a_surface(rng):
    keras.utils.set_random_seed(0)
    x, y = np.indices((40, 40)).reshape(2, -1)
    cells, features = np.int32([x, y, 3 * np.sin(x / 5)]).T, normal(rng, (1600, 32))
    for _ in range(8):
        features = fx.layers.SparseConv(32, activation="relu")([features, cells])
    assert 0.2 < np.std(features) < 3


def test_ragged_clouds_are_refused_by_a_model_made_for_dense_ones(ragged):
    with pytest.raises(ValueError, match="made with dense ones"):
        batch_u_net()(ragged)


FEATURES, CELLS = np.ones((2, 4), np.float32), np.int32([[0, 0], [0, 1]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fx.layers.SparseConv(1, (3, 3)), TypeError, "kernel_size must be a Python"),
        (lambda: fx.layers.SparseConv(1, strides=0), ValueError, "strides must be at least 1"),
        (lambda: fx.layers.Voxelize(0), ValueError, "voxel_size must be above 0"),
        (
            lambda: fx.layers.SparseConv(1, strides=2)([FEATURES, CELLS]),
            ValueError,
            r"needs query_cells, such as Voxelize\(2\)",
        ),
        (
            lambda: fx.layers.SparseConv(1)([FEATURES, CELLS / 2]),
            TypeError,
            "cells must be integers",
        ),
        (
            lambda: fx.layers.SparseConv(1, 2**16)([FEATURES, CELLS]),
            ValueError,
            r"fewer than 2\^31 slots",
        ),
        (
            lambda: fx.layers.SparseConvTranspose(1)([FEATURES, CELLS[:1], CELLS]),
            ValueError,
            "features must have a row for each of cells",
        ),
        (
            lambda: fx.layers.SparseConv(1)(FEATURES, neighbors=CELLS),
            ValueError,
            r"neighbors must have kernel_size \*\* D slots",
        ),
    ],
)
def test_bad_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()
