"""A small U-Net of Flex-Convolutions, and its round trip through a SavedModel."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from lidar_tiles import Tile
from scipy.spatial import KDTree

import tf_flexops as fx

WIDTHS = (24, 48, 64, 96)  # channels at each scale, finest first
STRIDE = 4  # each scale keeps one point in this many
NEIGHBORS = 16
UPSAMPLING_NEIGHBORS = 3
FINEST_SPACING = 0.3  # in metres; roughly the distance between neighbours


def spatial_order(positions: np.ndarray) -> np.ndarray:
    """The order in which the network wants its points: a stride then thins them out evenly."""
    return KDTree(positions, leafsize=STRIDE).indices


def normalize_and_activate(features: keras.KerasTensor) -> keras.KerasTensor:
    # A low momentum lets the running statistics settle even in a short training.
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(features))


def flex_conv(width: int, spacing: float) -> keras.Layer:
    return fx.layers.FlexConv(width, use_bias=False, normalize=True, offset_scale=1 / spacing)


def build_network(mean: np.ndarray, variance: np.ndarray, num_classes: int) -> keras.Model:
    """Maps [positions [B, N, 3], features [B, N, C]], in `spatial_order`, to logits.

    `mean` and `variance` standardise the features. B and N are free.
    """
    inputs = [
        keras.Input((None, 3), name="positions"),
        keras.Input((None, len(mean)), name="features"),
    ]
    positions, features = inputs
    features = keras.layers.Normalization(mean=mean, variance=variance)(features)

    finer_scales = []
    for scale, width in enumerate(WIDTHS):
        features = keras.layers.Dense(width, "relu")(features)
        neighbors = fx.layers.KNN(NEIGHBORS)(positions)
        spacing = FINEST_SPACING * STRIDE ** (scale / 2)  # the points lie on surfaces
        context = flex_conv(width, spacing)([features, positions, neighbors])
        features += normalize_and_activate(context)
        if scale < len(WIDTHS) - 1:
            finer_scales.append((positions, features, spacing))
            features = fx.layers.FlexPool("max")([features, neighbors[:, ::STRIDE]])
            positions = positions[:, ::STRIDE]

    for fine_positions, fine_features, spacing in reversed(finer_scales):
        width = fine_features.shape[-1]
        neighbors = fx.layers.KNN(UPSAMPLING_NEIGHBORS)([positions, fine_positions])
        context = flex_conv(width, spacing)([features, positions, neighbors, fine_positions])
        features = normalize_and_activate(context + keras.layers.Dense(width)(fine_features))
        positions = fine_positions

    features = keras.layers.Dense(WIDTHS[0], "relu")(features)
    return keras.Model(inputs, keras.layers.Dense(num_classes)(features))


def export_network(network: keras.Model, path: Path) -> None:
    network.export(str(path), verbose=False)


def predict_with_export(path: Path, tile: Tile) -> np.ndarray:
    """Returns the index of each point's class, in the tile's order, from one pass over it all."""
    network = tf.saved_model.load(str(path))  # importing tf_flexops has registered its ops
    order = spatial_order(tile.positions)
    logits = network.serve([tile.positions[None, order], tile.features[None, order]])
    predicted = np.empty_like(order)
    predicted[order] = np.argmax(logits[0], axis=-1)
    return predicted
