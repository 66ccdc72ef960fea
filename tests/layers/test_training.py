"""`fit` on a task that needs geometry: telling flat clouds from upright ones."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.layers.layer_cases import loose_shape


class Classifier(keras.Model):
    """Uses every layer, and sees positions only through the convolutions' offsets."""

    def __init__(self):
        super().__init__(autocast=False)
        self.knn = fx.layers.KNN(6)
        self.conv = fx.layers.FlexConv(16, "relu", offset_scale=4, normalize=True)
        self.pool = fx.layers.FlexPool()
        self.transpose = fx.layers.FlexConvTranspose(16, "relu", normalize=True)
        self.group = fx.layers.Group()
        self.global_pool = fx.layers.GlobalPool("mean")
        self.head = keras.layers.Dense(2, dtype="float32")

    def call(self, inputs):
        positions, splits = inputs["positions"], inputs.get("row_splits")
        neighbors = self.knn(positions, row_splits=splits)
        x = self.conv([inputs["features"], positions, neighbors])
        x = self.transpose([self.pool([x, neighbors]), positions, neighbors])
        x = keras.ops.mean(self.group([x, neighbors]), axis=-2)
        return self.head(self.global_pool([x, positions], row_splits=splits))


def batch(rng, packed):
    labels = np.arange(8) % 2
    clouds = [
        np.float32(5000 + rng.random((rng.integers(20, 40), 3)) * [1, 1 - label, label])
        for label in labels
    ]
    if packed:
        inputs = dict(zip(["positions", "row_splits"], fx.pack(clouds), strict=True))
    else:
        padded = keras.utils.pad_sequences(clouds, dtype="float32", padding="post", value=np.nan)
        inputs = {"positions": tf.constant(padded)}
    inputs["features"] = tf.cast(tf.math.is_finite(inputs["positions"][..., :1]), tf.float32)
    return inputs, tf.constant(labels)


@pytest.mark.parametrize(
    ("policy", "functional", "packed"),
    [
        ("float32", True, True),
        ("float32", False, False),
        ("mixed_float16", True, False),
        ("mixed_bfloat16", False, True),
    ],
    indirect=["policy"],
)
@pytest.mark.filterwarnings("error:.*precision is already lost")
def test_fit_learns_from_clouds_of_any_size(rng, policy, functional, packed):
    keras.utils.set_random_seed(0)
    batches = [batch(rng, packed) for _ in range(20)]
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(loose_shape(x), x.dtype), batches[0])
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=specs)
    model = Classifier()
    if functional:
        symbols = {
            name: keras.Input(batch_shape=tuple(spec.shape), dtype=spec.dtype.name, name=name)
            for name, spec in specs[0].items()
        }
        model = keras.Model(symbols, model.call(symbols))
    model(batches[0][0])
    before = model.get_weights()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss)
    model.fit(dataset.repeat(), steps_per_epoch=80, shuffle=False, verbose=0)
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    inputs, labels = batch(rng, packed)
    assert model.test_on_batch(inputs, labels) < 0.1
