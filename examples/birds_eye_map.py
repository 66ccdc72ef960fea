"""Turns a labelled point cloud into a bird's-eye map, and filters it with PyTorch's weights.

The model uses cumsum, one_hot, resize and the filter layouts. It is exported and reloaded, and
the reloaded copy draws the outlines of a generated scene's building and tree.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx

CLASSES = GROUND, BUILDING, TREE = range(3)


class BirdsEyeMap(keras.Model):
    """Maps each class's share of a cell, doubles the resolution and applies a filter.

    Called on `[labels, counts]` as `sort_into_cells` gives them, it returns `[O, 2H, 2W]`, as
    `torch.nn.functional.conv2d` with `padding="same"` would.

    Args:
        weight: of a `torch.nn.Conv2d`, `[O, I, H, W]`, with an input channel for each class.
    """

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = keras.Variable(weight, dtype="float32", name="weight")
        self.running_total = fx.layers.Cumsum()
        self.one_hot = fx.layers.OneHot(weight.shape[1])
        self.enlarge = fx.layers.Resize(scales=(2, 2))
        self.channels_first = fx.layers.FilterDecode("NCHW")

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        labels, counts = inputs
        # Each cell is one of a packed batch of clouds.
        row_splits = self.running_total(tf.pad(tf.reshape(counts, [-1]), [[1, 0]]))
        shares = fx.global_pool(self.one_hot(labels), "mean", row_splits=row_splits)
        height, width = tf.unstack(tf.shape(counts))
        image = self.enlarge(tf.reshape(shares, [1, height, width, self.one_hot.depth]))
        filters = fx.filter_decode(fx.filter_encode(self.weight, "OIHW"), "HWIO")
        return self.channels_first(tf.nn.conv2d(image, filters, 1, "SAME"))[0]


def sort_into_cells(points: np.ndarray, labels: np.ndarray, cell: float) -> list[np.ndarray]:
    """Returns the labels, cell after cell, and the cells' numbers of points `[H, W]`."""
    columns, rows = ((points[:, :2] - points[:, :2].min(0)) // cell).astype(np.int64).T
    height, width = rows.max() + 1, columns.max() + 1
    cells = rows * width + columns
    counts = np.bincount(cells, minlength=height * width).reshape(height, width)
    return [labels[np.argsort(cells)], counts]


def export_and_reload(model: BirdsEyeMap, inputs: list[np.ndarray], folder: Path) -> Any:
    """Returns the SavedModel, whose `serve` takes clouds and maps of any size."""
    model(inputs)  # Keras exports only a model that has been called
    signature = [tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, None], tf.int64)]
    model.export(str(folder), input_signature=[signature], verbose=False)
    return tf.saved_model.load(str(folder))


def generate_scene(count: int = 20_000) -> tuple[np.ndarray, np.ndarray]:
    """Returns the points and labels of 32 × 12 m of ground with a building and a tree."""
    x, y = np.random.default_rng(0).uniform(0, [32, 12], (count, 2)).T
    objects = [(abs(x - 9) < 6) & (abs(y - 6) < 3), np.hypot(x - 24, y - 6) < 4]
    points = np.column_stack([x, y, np.select(objects, [5, 8], 0)])
    return points, np.select(objects, [BUILDING, TREE], GROUND)


def edge_filter() -> np.ndarray:
    """Sobel's filters along x and y, on all that is not ground, in PyTorch's layout."""
    along_x = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    weight = np.zeros((2, len(CLASSES), 3, 3), np.float32)
    weight[0, [BUILDING, TREE]], weight[1, [BUILDING, TREE]] = along_x, along_x.T
    return weight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="keeps the SavedModel there")
    out = parser.parse_args().out
    inputs = sort_into_cells(*generate_scene(), cell=1.0)
    with tempfile.TemporaryDirectory() as scratch:
        reloaded = export_and_reload(BirdsEyeMap(edge_filter()), inputs, out or Path(scratch))
        edges = np.hypot(*reloaded.serve(inputs).numpy())
    for row in edges[::-1]:
        print("".join("#" if edge > 0.5 else "." for edge in row))


if __name__ == "__main__":
    main()
