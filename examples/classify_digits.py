"""Trains `FlexClassifier` on scikit-learn's handwritten digits, turned into 3-D point clouds.

Each inked pixel becomes a point whose height is its darkness. The points carry no features, so
the network has only their shape to go by.
"""

import argparse

import keras
import numpy as np
from sklearn.datasets import load_digits

import tf_flexops as fx

BATCH_SIZE = 32


def as_clouds(images: np.ndarray) -> list[np.ndarray]:
    """Positions and features of a dense batch. Blank pixels are padding, so they are NaN."""
    rows, columns = np.indices(images.shape[1:])
    points = np.stack(np.broadcast_arrays(columns, -rows, images / 8), -1, dtype=np.float32)
    points[images == 0] = np.nan
    points = points.reshape(len(images), -1, 3)
    return [points, np.ones_like(points[..., :1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    keras.utils.set_random_seed(0)
    digits = load_digits()
    held_out = np.random.default_rng(0).permutation(len(digits.target)) % 5 == 0

    model = fx.models.FlexClassifier(10, length_scale=2.5)
    rate = keras.optimizers.schedules.CosineDecay(0.003, epochs * np.sum(~held_out) // BATCH_SIZE)
    model.compile(
        keras.optimizers.Adam(rate, global_clipnorm=1.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    clouds, labels = as_clouds(digits.images[~held_out]), digits.target[~held_out]
    model.fit(clouds, labels, BATCH_SIZE, epochs, verbose=2)
    clouds, labels = as_clouds(digits.images[held_out]), digits.target[held_out]
    _, accuracy = model.evaluate(clouds, labels, verbose=0)
    print(f"Accuracy on {len(labels)} held-out digits: {accuracy:.3f}")


if __name__ == "__main__":
    main()
