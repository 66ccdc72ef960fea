"""The layers serve whole networks."""

import re

import keras
import numpy as np

import tf_flexops as fx
from tests.helpers import ROOT, assert_same, normal


def test_the_u_nets_of_the_manual_train_save_and_reload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    page = {}
    text = (ROOT / "docs" / "unet.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), page)
    padded_labels = page["padded"](page["labels"], -1)
    packed = np.concatenate(page["labels"])
    for name, labels in [("dense", padded_labels), ("packed", packed), ("ragged", packed)]:
        inputs = list(page[f"{name}_inputs"])
        logits = page[name](inputs)
        assert (np.argmax(logits, -1) == labels)[labels >= 0].mean() > 0.9
        assert_same(keras.models.load_model(f"{name}.keras")(inputs), logits)


def test_edge_conv_trains_on_a_padded_batch(rng):
    keras.utils.set_random_seed(0)
    positions, inputs = keras.Input((None, 3)), keras.Input((None, 3))
    real = keras.ops.all(keras.ops.isfinite(positions), -1, keepdims=True)
    features = keras.layers.Dense(8)(inputs)
    # NaN keeps the padding out of the search in feature space.
    neighbors = fx.layers.KNN(6)(keras.ops.where(real, features, np.nan))
    centres = keras.ops.expand_dims(features, 2)
    offsets = fx.layers.Group()([features, neighbors]) - centres
    edges = keras.layers.Dense(16, "relu")(keras.ops.concatenate([offsets, offsets + centres], -1))
    edges = keras.ops.where(keras.ops.expand_dims(neighbors, -1) >= 0, edges, 0)
    model = keras.Model([positions, inputs], keras.layers.Dense(2)(keras.ops.max(edges, 2)))

    points = normal(rng, (3, 60, 3))
    points[0, 40:] = points[1, 4:] = np.nan
    labels = np.where(np.isnan(points[..., 0]), -1, points[..., 0] > 0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model.compile(keras.optimizers.Adam(0.02), loss)
    before = model.get_weights()
    losses = [model.train_on_batch([points, np.nan_to_num(points)], labels) for _ in range(60)]
    assert losses[-1] < losses[0] / 2
    for old, new in zip(before, model.get_weights(), strict=True):
        assert np.isfinite(new).all()
        assert not np.array_equal(old, new)
