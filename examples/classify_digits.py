"""Trains `FlexClassifier` on scikit-learn's handwritten digits, turned into 3-D point clouds.

Each inked pixel becomes a point whose height is its darkness. Its only features are its position.
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import tf_flexops as fx

BATCH_SIZE = 32


def as_points(images: np.ndarray) -> np.ndarray:
    """A dense batch, centred. Blank pixels are padding, so they are NaN."""
    rows, columns = np.indices(images.shape[1:]) / 2 - 1.75
    points = np.stack(np.broadcast_arrays(columns, -rows, images / 16), -1, dtype=np.float32)
    points[images == 0] = np.nan
    return points.reshape(len(images), -1, 3)


def distorted(points: tf.Tensor, labels: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
    """With so few digits, the network would otherwise learn each by heart."""
    warps = tf.eye(3) + tf.random.normal((len(points), 3, 3), stddev=0.08)
    points = points @ warps + tf.random.normal(tf.shape(points), stddev=0.05)
    return (points, points), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    epochs = parser.parse_args().epochs
    keras.utils.set_random_seed(0)
    digits = load_digits()
    held_out = np.random.default_rng(0).permutation(len(digits.target)) % 5 == 0

    model = fx.models.FlexClassifier(10, length_scale=1.2)
    rate = keras.optimizers.schedules.CosineDecay(0.003, epochs * np.sum(~held_out) // BATCH_SIZE)
    model.compile(
        keras.optimizers.Adam(rate, global_clipnorm=1.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    points, labels = as_points(digits.images), digits.target
    training = tf.data.Dataset.from_tensor_slices((points[~held_out], labels[~held_out]))
    batches = training.shuffle(len(labels)).batch(BATCH_SIZE, drop_remainder=True).map(distorted)
    model.fit(batches, epochs=epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate([points[held_out]] * 2, labels[held_out], verbose=0)
    print(f"Accuracy on {np.sum(held_out)} held-out digits: {accuracy:.3f}")


if __name__ == "__main__":
    main()
