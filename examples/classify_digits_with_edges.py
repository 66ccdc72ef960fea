"""Trains PointNet++ and DGCNN on scikit-learn's handwritten digits, turned into 3-D point clouds.

The clouds are those of classify_digits.py: one point for each inked pixel, and NaN for the rest.
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from classify_digits import BATCH_SIZE, as_points, distorted
from sklearn.datasets import load_digits

import tf_flexops as fx


def pointnet2(positions: keras.KerasTensor) -> keras.KerasTensor:
    """Each level describes a ball around each of fewer and fewer centres."""
    features = None
    for count, radius, widths in [(24, 1.0, [32, 32]), (8, 2.0, [64, 64])]:
        centres, _ = fx.layers.Downsample(num_points=count)(positions)
        neighbors = fx.layers.KNN(12, radius=radius)([positions, centres])
        abstraction = fx.layers.SetAbstraction(widths, offset_scale=2 / radius)
        features, positions = abstraction([features, positions, neighbors, centres]), centres
    # The last level has one ball, around the origin, which holds every point.
    origin = keras.ops.zeros_like(positions[:, :1])
    everything = fx.layers.KNN(count)([positions, origin])
    return fx.layers.SetAbstraction([128, 128])([features, positions, everything, origin])[:, 0]


def dgcnn(positions: keras.KerasTensor) -> keras.KerasTensor:
    """Each layer finds its own neighbours, among the features that the one before it gave."""
    first = fx.layers.EdgeConv([32, 32], "leaky_relu", k=8)([positions, positions])
    second = fx.layers.EdgeConv(64, "leaky_relu", k=8)([first, positions])
    features = keras.layers.Dense(128, "leaky_relu")(keras.ops.concatenate([first, second], -1))
    return fx.layers.GlobalPool()([features, positions])


NETWORKS = {"PointNet++": pointnet2, "DGCNN": dgcnn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=50)
    epochs = parser.parse_args().epochs
    digits = load_digits()
    points, labels = as_points(digits.images), digits.target
    held_out = np.random.default_rng(0).permutation(len(labels)) % 5 == 0
    steps = np.sum(~held_out) // BATCH_SIZE

    for name, describe in NETWORKS.items():
        keras.utils.set_random_seed(0)
        positions = keras.Input(points.shape[1:])
        hidden = keras.layers.Dense(64, "relu")(describe(positions))
        model = keras.Model(positions, keras.layers.Dense(10)(hidden))
        rate = keras.optimizers.schedules.CosineDecay(0.005, epochs * steps)
        model.compile(
            keras.optimizers.Adam(rate, global_clipnorm=1.0),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
        )
        training = tf.data.Dataset.from_tensor_slices((points[~held_out], labels[~held_out]))
        batches = training.shuffle(len(labels)).batch(BATCH_SIZE, drop_remainder=True)
        batches = batches.map(distorted).map(lambda inputs, labels: (inputs[0], labels))
        model.fit(batches, epochs=epochs, shuffle=False, verbose=2)
        _, accuracy = model.evaluate(points[held_out], labels[held_out], verbose=0)
        print(f"{name}'s accuracy on {np.sum(held_out)} held-out digits: {accuracy:.3f}")


if __name__ == "__main__":
    main()
