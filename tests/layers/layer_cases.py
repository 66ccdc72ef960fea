"""Each way of calling each layer, beside the function that it must equal."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tests import references
from tests.helpers import normal, random_lists
from tests.layers.attention_cases import attend_near_the_origin
from tests.layers.sparse_cases import SPARSE_CASES, cell_tensors


@dataclass
class LayerCase:
    layer: type
    config: dict
    arguments: str  # names from `tensors`; splits are passed as keywords
    expected: Callable  # of the layer and the tensors
    batch: tuple = (2,)

    def make(self, **kwargs):
        return self.layer(**self.config, **kwargs)

    def inputs(self, n=20, position_type="float32"):
        every = tensors(self.batch, n, position_type)
        return {name: tf.constant(every[name]) for name in self.arguments.split()}

    def symbols(self, position_type="float32"):
        """Keras inputs of which only the last dimension is known, and not that of splits."""
        return {
            name: keras.Input(batch_shape=loose_shape(x), dtype=x.dtype.name, name=name)
            for name, x in self.inputs(position_type=position_type).items()
        }

    def functional_model(self, position_type="float32"):
        symbols = self.symbols(position_type)
        return keras.Model(symbols, apply(self.make(name="subject"), symbols))


def loose_shape(tensor):
    return (
        (None,) if len(tensor.shape) == 1 else (*[None] * (len(tensor.shape) - 1), tensor.shape[-1])
    )


def split_arguments(inputs):
    keywords = {name: inputs[name] for name in inputs if name.endswith("splits")}
    listed = [inputs[name] for name in _ORDER if name in inputs]
    return listed[0] if len(listed) == 1 else listed, keywords


def apply(layer, inputs):
    listed, keywords = split_arguments(inputs)
    return layer(listed, **keywords)


_ORDER = ("features", "coarse", "positions", "neighbors", "strided", "queries", "maps", "values")
_ORDER += ("cells", "query_cells")


def tensors(batch, n, position_type):
    rng = np.random.default_rng(n)
    m = n // 2
    # Narrowing these to 16 bits, or float64 ones to float32, would merge most of them.
    origin = 5000 if position_type == "float32" else 6_277_500
    positions, queries = (origin + rng.normal(size=(*batch, size, 3)) / 4 for size in (n, m))
    positions[..., 3, :] = np.nan
    return {
        "features": normal(rng, (*batch, n, 5)),
        "coarse": normal(rng, (*batch, m, 5)),
        "positions": positions.astype(position_type),
        "neighbors": random_lists(rng, (*batch, n, 4), n),
        "strided": random_lists(rng, (*batch, m, 4), n),
        "queries": queries.astype(position_type),
        "row_splits": np.int64([0, 6, 6, n]),
        "query_row_splits": np.int64([0, 2, 3, m]),
        "maps": (origin + rng.normal(size=(2, n, 4, 3))).astype(position_type),
        "values": normal(rng, (*batch, n, 5)),  # features, for a layer that takes them last
    } | cell_tensors(batch, n)


def _convolve(layer, positions, features=None, coarse=None, queries=None, **lists):
    def narrow(value):
        return tf.cast(value, layer.compute_dtype)

    function = fx.flex_conv if isinstance(layer, fx.layers.FlexConv) else fx.flex_conv_transpose
    output = function(
        narrow(coarse if features is None else features),
        positions,
        *lists.values(),
        narrow(layer.position_theta.value * layer.offset_scale),
        narrow(layer.position_bias.value),
        query_positions=queries,
        normalize=layer.normalize,
    )
    return layer.activation(output + narrow(layer.feature_bias.value) if layer.use_bias else output)


def _kernel_points(layer, features, positions, queries=None, **lists):
    [neighbors], kernel, points = lists.values(), layer.kernel, layer.kernel_points.value
    bias = [layer.feature_bias] * layer.use_bias
    extent = layer.extent or 1.2 * layer.radius / 15 ** (1 / 3)
    options = {"query_positions": queries, "normalize": layer.normalize}
    kernel, features = (tf.cast(x, layer.compute_dtype) for x in (kernel, features))
    sums = fx.kernel_point_conv(features, positions, neighbors, points, kernel, extent, **options)
    return layer.activation(sum((tf.cast(x, sums.dtype) for x in bias), sums))


def _edge_maximum(layer, features, positions, row_splits=None, **more):
    """test_edges.py has the formula. Here, each way of running must give an eager call's bits."""
    splits = {} if row_splits is None else {"row_splits": row_splits}
    return layer.call([features, positions, *more.values()], **splits)


def _global_pool(layer, features, positions, row_splits=None):
    features, mask = tf.cast(features, layer.compute_dtype), references.is_real(positions)
    return fx.global_pool(features, layer.reduction, mask=mask, row_splits=row_splits)


def _normalize(layer, features, positions):
    dtype = "float64" if layer.compute_dtype == "float64" else "float32"
    scaled = (tf.cast(features, dtype) - 1) * tf.math.rsqrt(tf.ones(5, dtype) + layer.epsilon)
    return tf.cast(
        tf.where(references.is_real(positions)[..., None], scaled, 0), layer.compute_dtype
    )


def _downsample(layer, positions, row_splits=None):
    sizes = np.diff(row_splits) if row_splits is not None else positions.shape[-2]
    if layer.ratio:
        counts = np.ceil(layer.ratio * sizes).astype(np.int64)
    else:
        counts = layer.num_points if row_splits is None else np.minimum(sizes, layer.num_points)
    if layer.method == "farthest":
        indices = fx.farthest_point_sample(positions, counts, row_splits=row_splits)
    else:
        indices = fx.inverse_density_sample(positions, counts, seed=[layer.seed, -1])
    splits = [] if row_splits is None else [np.cumsum([0, *counts])]
    return fx.group(positions, indices, np.nan), indices, *splits


def _voxels(layer, positions, values, row_splits):
    features = tf.cast(values, layer.compute_dtype)
    return fx.voxel_downsample(positions, 0.5, features=features, row_splits=row_splits)


def _interpolate(layer, features, positions, queries, **splits):
    features = tf.cast(features, layer.compute_dtype)
    return fx.knn_interpolate(features, positions, queries, layer.k, **splits)


_FULL = {
    "filters": 6,
    "activation": "relu",
    "normalize": True,
    "offset_scale": 3.0,
    "kernel_initializer": "he_normal",
    "bias_initializer": "ones",
    "kernel_regularizer": "l2",
    "bias_regularizer": "l1",
    "activity_regularizer": "l2",
    "kernel_constraint": "max_norm",
    "bias_constraint": "non_neg",
}
LAYER_CASES = {
    "KNN": LayerCase(
        fx.layers.KNN, {"k": 4}, "positions", lambda _, positions: fx.knn(positions, 4).indices
    ),
    "KNN-queries": LayerCase(
        fx.layers.KNN,
        {"k": 5, "radius": 0.3, "return_distances": True},
        "positions queries",
        lambda _, positions, queries: tuple(fx.knn(positions, 5, queries, radius=0.3)),
    ),
    "KNN-packed": LayerCase(
        fx.layers.KNN,
        {"k": 7},
        "positions queries row_splits query_row_splits",
        lambda _, positions, queries, **splits: fx.knn(positions, 7, queries, **splits).indices,
        batch=(),
    ),
    "FlexConv": LayerCase(
        fx.layers.FlexConv,
        {"filters": 5, "use_bias": False},
        "features positions neighbors",
        _convolve,
        batch=(),
    ),
    "FlexConv-strided": LayerCase(
        fx.layers.FlexConv, _FULL, "features positions strided queries", _convolve
    ),
    "KPConv": LayerCase(
        fx.layers.KPConv,
        {"filters": 4, "use_bias": False},
        "features positions neighbors",
        _kernel_points,
        batch=(),
    ),
    "KPConv-strided": LayerCase(
        fx.layers.KPConv,
        {key: _FULL[key] for key in _FULL.keys() - {"offset_scale"}}
        | {"radius": 0.5, "num_kernel_points": 7, "extent": 0.4, "learn_kernel_points": True},
        "features positions strided queries",
        _kernel_points,
    ),
    "RelativePositions": LayerCase(
        fx.layers.RelativePositions,
        {},
        "positions strided queries",
        lambda _, positions, strided, queries: fx.relative_positions(
            positions, strided, query_positions=queries
        ),
    ),
    "FlexConvTranspose": LayerCase(
        fx.layers.FlexConvTranspose,
        {"filters": 2},
        "features positions neighbors",
        _convolve,
        batch=(),
    ),
    "FlexConvTranspose-strided": LayerCase(
        fx.layers.FlexConvTranspose, _FULL, "coarse positions strided queries", _convolve
    ),
    "EdgeConv": LayerCase(
        fx.layers.EdgeConv, {"filters": 4}, "features positions neighbors", _edge_maximum
    ),
    "EdgeConv-search": LayerCase(
        fx.layers.EdgeConv,
        {"filters": [4, 3], "activation": "leaky_relu", "use_bias": False, "k": 3},
        "features positions row_splits",
        _edge_maximum,
        batch=(),
    ),
    "SetAbstraction": LayerCase(
        fx.layers.SetAbstraction,
        {key: _FULL[key] for key in _FULL if key != "normalize"} | {"filters": [6, 4]},
        "features positions strided queries",
        _edge_maximum,
    ),
    "NeighborAttention": LayerCase(
        fx.layers.NeighborAttention,
        {"filters": 6, "num_heads": 2, "activation": "relu", "kernel_regularizer": "l2"},
        "features positions strided queries",
        attend_near_the_origin,
    ),
    "PointTransformer": LayerCase(
        fx.layers.PointTransformer,
        {"filters": 6, "groups": 2, "position_units": 3, "offset_scale": 3.0},
        "features positions neighbors",
        attend_near_the_origin,
        batch=(),
    ),
    "FlexPool": LayerCase(
        fx.layers.FlexPool,
        {"reduction": "mean"},
        "features strided",
        lambda layer, features, strided: fx.flex_pool(
            tf.cast(features, layer.compute_dtype), strided, "mean"
        ),
    ),
    "Group": LayerCase(
        fx.layers.Group,
        {"fill_value": np.nan},
        "positions strided",
        lambda _, positions, strided: fx.group(positions, strided, np.nan),
    ),
    "GlobalPool": LayerCase(fx.layers.GlobalPool, {}, "features positions", _global_pool),
    "GlobalPool-packed": LayerCase(
        fx.layers.GlobalPool,
        {"reduction": "sum"},
        "features positions row_splits",
        _global_pool,
        batch=(),
    ),
    "PointBatchNormalization": LayerCase(
        fx.layers.PointBatchNormalization,
        {"epsilon": 0.5, "moving_mean_initializer": "ones", "gamma_constraint": "non_neg"},
        "features positions",
        _normalize,
    ),
    "Downsample": LayerCase(
        fx.layers.Downsample,
        {"ratio": 0.25, "method": "inverse_density", "seed": 7},
        "positions",
        _downsample,
    ),
    "Downsample-packed": LayerCase(
        fx.layers.Downsample, {"ratio": 0.5}, "positions row_splits", _downsample, batch=()
    ),
    "Downsample-count": LayerCase(
        fx.layers.Downsample, {"num_points": 24}, "positions", _downsample
    ),
    "Pack": LayerCase(fx.layers.Pack, {}, "positions", lambda _, positions: fx.pack(positions)),
    "VoxelDownsample": LayerCase(
        fx.layers.VoxelDownsample,
        {"voxel_size": 0.5},
        "positions values row_splits",
        _voxels,
        batch=(),
    ),
    "KNNInterpolate": LayerCase(
        fx.layers.KNNInterpolate, {"k": 2}, "features positions queries", _interpolate
    ),
    "KNNInterpolate-packed": LayerCase(
        fx.layers.KNNInterpolate,
        {},
        "features positions queries row_splits query_row_splits",
        _interpolate,
        batch=(),
    ),
    "Resize": LayerCase(
        fx.layers.Resize,
        {"scales": (0.5, 1.5), "method": "bicubic", "antialias": True, "offsets": (0.25, 0)},
        "maps",
        lambda _, maps: fx.resize(
            maps, scales=(0.5, 1.5), method="bicubic", antialias=True, offsets=(0.25, 0)
        ),
    ),
    "Cumsum": LayerCase(
        fx.layers.Cumsum,
        {"axis": -2, "exclusive": True, "reverse": True},
        "positions row_splits",
        lambda _, positions, row_splits: fx.cumsum(
            positions, 1, exclusive=True, reverse=True, row_splits=row_splits
        ),
    ),
    "OneHot": LayerCase(
        fx.layers.OneHot,
        {"depth": 7, "on_value": 0.9, "off_value": 0.1, "axis": -2},
        "neighbors",
        lambda layer, neighbors: fx.one_hot(
            neighbors, 7, on_value=0.9, off_value=0.1, axis=2, dtype=layer.compute_dtype
        ),
    ),
    "FilterEncode": LayerCase(
        fx.layers.FilterEncode,
        {"layout": "nchw"},
        "maps",
        lambda _, maps: tf.transpose(maps, [0, 2, 3, 1]),
    ),
    "FilterDecode": LayerCase(
        fx.layers.FilterDecode,
        {"layout": "HWIO"},
        "maps",
        lambda _, maps: tf.transpose(maps, [1, 2, 3, 0]),
    ),
}
LAYER_CASES |= {name: LayerCase(*row) for name, row in SPARSE_CASES.items()}
# Their outputs are ragged, so test_ragged.py tries them.
RAGGED_CASES = {
    "RadiusSearch": LayerCase(
        fx.layers.RadiusSearch,
        {"radius": 0.4, "return_distances": True},
        "positions queries row_splits query_row_splits",
        lambda _, positions, queries, **splits: tuple(
            fx.radius_search(positions, 0.4, queries, **splits)
        ),
        batch=(),
    ),
    "Unpack": LayerCase(
        fx.layers.Unpack,
        {},
        "positions row_splits",
        lambda _, positions, row_splits: tf.RaggedTensor.from_row_splits(positions, row_splits),
        batch=(),
    ),
}
# The shapes of their results depend on the data.
WITHOUT_XLA = ("Downsample-packed", "VoxelDownsample", "Voxelize")
