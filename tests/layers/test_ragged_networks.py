"""Whole networks on ragged batches and ragged lists, which fit, save, export and load."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.helpers import dtype_policy, run_python


@keras.saving.register_keras_serializable("tests")
class Classifier(keras.Model):
    """Sees positions only through the convolutions' offsets."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs | {"autocast": False})
        self.pack, self.downsample = fx.layers.Pack(), fx.layers.Downsample(num_points=8)
        self.near, self.far = fx.layers.RadiusSearch(0.4), fx.layers.RadiusSearch(0.6)
        self.conv = fx.layers.FlexConv(16, "relu", offset_scale=8, normalize=True)
        self.pool, self.interpolate = fx.layers.FlexPool(), fx.layers.KNNInterpolate()
        self.transpose = fx.layers.FlexConvTranspose(16, "relu", normalize=True)
        self.global_pool = fx.layers.GlobalPool("mean")
        self.embed, self.head = keras.layers.Dense(4), keras.layers.Dense(2, dtype="float32")

    def build(self, input_shape):
        self.call([tf.RaggedTensor.from_row_lengths(tf.ones((1, n)), [1]) for n in (3, 1)])

    def call(self, inputs):
        fine, features = inputs
        x = self.conv([self.embed(self.pack(features)[0]), fine, self.near(fine)])
        coarse, _, splits = self.downsample(fine)
        lists = self.far([fine, coarse], query_row_splits=splits)
        x = self.pool([x, lists])
        up = self.interpolate([x, coarse, fine], row_splits=splits)
        return self.head(self.global_pool([up + self.transpose([x, fine, lists, coarse]), fine]))


def functional():
    symbols = [keras.Input((None, channels), ragged=True) for channels in (3, 1)]
    return keras.Model(symbols, Classifier().call(symbols))


def sheets(rng, count):
    """Flat clouds and upright ones, where 16 bits would merge all their points."""
    labels = np.arange(count) % 2
    clouds = [5000 + rng.random((rng.integers(20, 40), 3)) * [1, 1 - y, y] for y in labels]
    positions = tf.cast(tf.RaggedTensor.from_row_splits(*fx.pack(clouds)), tf.float32)
    return [positions, positions.with_values(tf.ones_like(positions.values[:, :1]))], labels


RELOAD = """
import sys, numpy as np, tensorflow as tf
library, *stems = sys.argv[1:]
tf.load_op_library(library)
served = [tf.saved_model.load(stem) for stem in stems]
import keras, tests.layers.test_ragged_networks
for stem, exported in zip(stems, served):
    *values, splits = np.load(stem + ".npz").values()
    inputs = [tf.RaggedTensor.from_row_splits(x, splits) for x in values]
    np.save(stem, [keras.saving.load_model(stem + ".keras")(inputs), exported.serve(inputs)])
"""


@pytest.mark.filterwarnings("error:.*precision is already lost")
@pytest.mark.slow
def test_networks_learn_and_run_in_a_new_process(rng, tmp_path):
    expected = {}
    for make, policy in [(functional, "mixed_bfloat16"), (Classifier, "float32")]:
        keras.utils.set_random_seed(0)
        with dtype_policy(policy):
            model = make()
        inputs, labels = sheets(rng, 9)
        model(inputs)
        before = model.get_weights()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.02), loss)
        model.fit(*sheets(rng, 400), batch_size=8, shuffle=False, verbose=0)
        assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
        stem = tmp_path / policy
        expected[stem] = model(inputs)
        assert loss(labels, expected[stem]) < 0.1
        model.save(f"{stem}.keras")
        specs = [[tf.RaggedTensorSpec([None, None, size], ragged_rank=1) for size in (3, 1)]]
        fx.models.export(model, stem, specs if make is Classifier else None, verbose=False)
        np.savez(stem, *(x.values for x in inputs), inputs[0].row_splits)
    run_python("-c", RELOAD, fx.library_path(), *expected)
    for (stem, logits), tolerance in zip(expected.items(), (0.02, 1e-5), strict=True):
        assert_allclose(np.load(f"{stem}.npy"), [logits] * 2, atol=tolerance * np.abs(logits).max())


@keras.saving.register_keras_serializable("tests")
class WithoutBuild(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.search, self.conv = fx.layers.RadiusSearch(0.4), fx.layers.FlexConv(2)

    def call(self, clouds):
        return self.conv([clouds, clouds, self.search(clouds)])


@pytest.mark.filterwarnings("ignore:.*cannot be built automatically")
def test_a_model_that_keras_cannot_rebuild_does_not_load_with_fresh_weights(rng, tmp_path):
    model = WithoutBuild()
    model(sheets(rng, 2)[0][0])
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="give it a `build` method"):
        keras.saving.load_model(tmp_path / "model.keras")


def test_keras_exports_a_network_that_packs_first_for_dense_batches(rng, tmp_path):
    clouds = keras.Input((None, 3), ragged=True)
    points, splits = fx.layers.Pack()(clouds)
    lists = fx.layers.RadiusSearch(0.5)(points, row_splits=splits)
    features = fx.layers.FlexConv(4)([points, points, lists])
    model = keras.Model(clouds, fx.layers.GlobalPool()([features, points], row_splits=splits))
    batch = tf.RaggedTensor.from_row_lengths(rng.random((40, 3), np.float32), [30, 0, 10])
    expected = model(batch)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    assert_allclose(served.serve(batch.to_tensor(np.nan)), expected, atol=1e-6)


def test_ragged_lists_go_into_and_out_of_an_exported_model(tmp_path):
    values = keras.Input((1,), name="values")
    lists = keras.Input((None,), dtype="int32", ragged=True, name="lists")
    scaled = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(2))(values)
    model = keras.Model({"values": values, "lists": lists}, fx.layers.Group()([scaled, lists]))
    fx.models.export(model, tmp_path)
    served = tf.saved_model.load(tmp_path)
    given = {"values": tf.constant([[7.0], [8.0]]), "lists": tf.ragged.constant([[1, 0], [], [1]])}
    assert served.serve(given).to_list() == [[[16], [14]], [], [[16]]]
    assert len(served.trainable_variables) == 2


def test_a_sequential_model_is_exported_without_a_signature(tmp_path):
    model = keras.Sequential([keras.Input((None, 1), ragged=True), fx.layers.KNN(2)])
    fx.models.export(model, tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    clouds = tf.RaggedTensor.from_row_lengths([[0.0], [1.0], [2.0]], [2, 1])
    assert served.serve(clouds).numpy().tolist() == [[0, 1], [1, 0], [2, -1]]
    undeclared = keras.Sequential([fx.layers.KNN(2)])
    undeclared(clouds)
    with pytest.raises(ValueError, match="input_signature is needed for a Sequential"):
        fx.models.export(undeclared, tmp_path / "undeclared")
