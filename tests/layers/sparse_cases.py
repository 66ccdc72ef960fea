"""The sparse layers' rows of `LAYER_CASES`, as the arguments of `LayerCase`."""

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tests.cells import PADDING, distinct_cells


def cell_tensors(batch, n):
    rng, tensors = np.random.default_rng(n), {}
    for name, size in [("cells", n), ("query_cells", n // 2)]:
        clouds = [distinct_cells(rng, size, filled=0.8) for _ in np.ndindex(batch)]
        tensors[name] = np.reshape(clouds, (*batch, size, 3))
        tensors[name][..., 3:5, :] = PADDING
    return tensors


def _search(layer, cells, **others):
    options = {
        "stride": layer.strides,
        "dilation": layer.dilation_rate,
        "transpose": layer.transpose,
    }
    return fx.voxel_neighbors(cells, layer.kernel_size, skip_padding=True, **options, **others)


def _convolve(layer, features, **others):
    def narrow(value):
        return tf.cast(value, layer.compute_dtype)

    output = fx.sparse_conv(narrow(features), _search(layer, **others), narrow(layer.kernel.value))
    return layer.activation(output + narrow(layer.feature_bias.value) if layer.use_bias else output)


_FULL = {
    "filters": 6,
    "kernel_size": 2,
    "strides": 2,
    "dilation_rate": 3,
    "activation": "relu",
    "kernel_initializer": "he_normal",
    "bias_initializer": "ones",
    "kernel_regularizer": "l2",
    "bias_regularizer": "l1",
    "activity_regularizer": "l2",
    "kernel_constraint": "max_norm",
    "bias_constraint": "non_neg",
}
SPARSE_CASES = {
    "SparseConv": (
        fx.layers.SparseConv,
        {"filters": 4, "use_bias": False},
        "features cells",
        _convolve,
    ),
    "SparseConvTranspose": (
        fx.layers.SparseConvTranspose,
        _FULL,
        "features cells query_cells row_splits query_row_splits",
        _convolve,
        (),
    ),
    "VoxelNeighbors": (
        fx.layers.VoxelNeighbors,
        {"kernel_size": 4, "strides": 2, "dilation_rate": 2, "transpose": True},
        "cells query_cells",
        _search,
    ),
    "Voxelize": (
        fx.layers.Voxelize,
        {"voxel_size": 0.5},
        "positions values row_splits",
        lambda layer, positions, values, row_splits: fx.voxelize(
            positions, 0.5, features=tf.cast(values, layer.compute_dtype), row_splits=row_splits
        ),
        (),
    ),
}
