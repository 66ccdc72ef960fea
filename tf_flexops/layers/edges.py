"""The layers that take the maximum of a small network over each point's neighbours."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._filters import FilterLayer
from tf_flexops.layers._fusing import fused_name
from tf_flexops.layers._weighted import check_channels
from tf_flexops.ops._clouds import as_positions, is_real
from tf_flexops.ops._edge_mlp import (
    MAX_LAYERS,
    EdgeNetwork,
    composed_edge_max,
    fused_edge_max,
    pointwise,
)
from tf_flexops.ops._fused import has_only_cpus
from tf_flexops.ops._gradients import widened
from tf_flexops.ops._lists import Lists, as_lists, own_lists
from tf_flexops.ops._options import check_finite, check_flag, check_positive_int
from tf_flexops.ops._ragged import as_packed, packed_values
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops._tensors import as_floats
from tf_flexops.ops.grouping import group
from tf_flexops.ops.search import is_found, knn

# These never fall, so after a single layer they can follow the maximum.
_RISING = [
    keras.activations.get(name)
    for name in ("elu", "selu", "tanh", "sigmoid", "softplus", "softsign", "exponential")
]
_LEAKY = (keras.activations.leaky_relu, tf.nn.leaky_relu)  # both with the slope 0.2
# Up to this many channels may well be coordinates, so EdgeConv subtracts them on each edge.
_MAX_SUBTRACTED = 16


def _as_features(features: Any, positions: tf.Tensor, channels: int) -> tf.Tensor:
    [features] = as_floats(features=features)
    check_channels("features", features.shape, channels)
    demand = "features must have a row for each of positions"
    return widened(one_for_each_row(demand, features, positions, channels=True))


def _as_lists(neighbors: Any, positions: tf.Tensor, name: str, queries: tf.Tensor) -> Lists:
    """Checks that there is a list for each query, since a single list would broadcast."""
    lists = as_lists("neighbors", neighbors, "positions", positions)
    demand = f"neighbors must have a list for each of {name}"
    if lists.splits is None:
        return Lists(one_for_each_row(demand, lists.indices, queries, channels=True))
    starts = one_for_each_row(demand, lists.splits[:-1], queries, channels=False)
    return Lists(lists.indices, tf.concat([starts, lists.splits[-1:]], 0))


class _EdgeMaximum(FilterLayer):
    def __init__(
        self,
        filters: int | Sequence[int],
        activation: Any = "relu",
        use_bias: bool = True,
        offset_scale: float = 1.0,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        given = filters if isinstance(filters, list | tuple) else [filters]
        widths = tuple(check_positive_int("filters", width) for width in given)
        if not widths:
            raise ValueError("filters must hold at least one width, got none")
        super().__init__(
            widths[-1],
            activation,
            check_flag("use_bias", use_bias),
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.widths = widths
        self.offset_scale = check_finite("offset_scale", offset_scale)

    def _add_layers(self, inputs: int) -> None:
        self.kernels, self.biases = [], []
        for i, width in enumerate(self.widths):
            self.kernels.append(self._add("kernel", i, (inputs, width)))
            if self.use_bias:
                self.biases.append(self._add("bias", i, (width,)))
            inputs = width

    def _add(self, kind: str, layer: int, shape: Shape) -> keras.Variable:
        initializer = getattr(self, f"{kind}_initializer")
        if isinstance(initializer, keras.Initializer) and "seed" in initializer.get_config():
            # One instance repeats its numbers, which would make layers of one shape equal.
            initializer = initializer.clone()
        return self.add_weight(
            name=f"{kind}_{layer}",
            shape=shape,
            initializer=initializer,
            regularizer=getattr(self, f"{kind}_regularizer"),
            constraint=getattr(self, f"{kind}_constraint"),
            autocast=False,
        )

    def _wide(self, values: Any) -> tf.Tensor:
        """Casts to the type of the first layer's sums."""
        return tf.cast(values, tf.float64 if self.compute_dtype == "float64" else tf.float32)

    def _mlp(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        biases = self.biases or [tf.zeros([width]) for width in self.widths]
        return [(self._wide(k), self._wide(b)) for k, b in zip(self.kernels, biases, strict=True)]

    def _without_padding(self, features: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """A product's gradient would take NaN to the weights even from a row that is not used."""
        return group(self._wide(features), own_lists(real)[..., 0])

    def _maximum(self, network: EdgeNetwork) -> tf.Tensor:
        depth = len(self.widths)
        name = "leaky_relu" if self.activation in _LEAKY else fused_name(self.activation)
        if depth == 1:
            can_fuse = name is not None or self.activation in _RISING
        else:
            can_fuse = name is not None and depth <= MAX_LAYERS and has_only_cpus()
        if not can_fuse or self.compute_dtype == "float64":
            return composed_edge_max(network, self.activation, self.compute_dtype)
        maxima, winners = fused_edge_max(network, name or "linear")
        if name is None:
            maxima = tf.where(is_found(winners), self.activation(maxima), 0)
        return tf.cast(maxima, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        own = {"filters": list(self.widths), "offset_scale": self.offset_scale}
        return super().get_config() | own


@serializable
class EdgeConv(_EdgeMaximum):
    """The edge convolution of DGCNN (Wang et al., 2019).

    For a point `i` and each of its neighbours `j`, a stack of dense layers is applied to the
    features `[x_i, x_j - x_i]`. The output is the maximum over the neighbours, channel by channel.
    The weights are in the lists `kernels` and `biases`. The first kernel is `[2 * C, filters[0]]`,
    and its first `C` rows belong to `x_i`.

    The positions only say which points are padding. A point whose position is not finite is
    nobody's neighbour, even if a list names it. It gets the output 0, and so does a point without
    neighbours.

    Args:
        filters: The width of one dense layer, or a list with the width of each.
        activation: The activation function, which follows every dense layer.
        use_bias: Whether the dense layers have biases.
        offset_scale: A factor for the differences `x_j - x_i`.
        kernel_initializer: The initializer of the kernels.
        bias_initializer: The initializer of the biases.
        kernel_regularizer: The regularizer of the kernels.
        bias_regularizer: The regularizer of the biases.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on the kernels.
        bias_constraint: The constraint on the biases.
        k: If given, the layer takes no lists. Each point's neighbours are then the `k` points of
            its cloud with the nearest features, itself included.

    Call arguments:
        inputs: `[features, positions, neighbors]`, or with `k` only `[features, positions]`.
        row_splits: The `[B + 1]` row splits of packed clouds, which only the search needs.

    Input shape:
        - `features` is `[N, C]` and `positions` is `[N, D]`, for one cloud or for packed clouds.
          Ragged clouds `[B, None, ...]` are taken as their packed values.
        - `neighbors` holds indices into the `N` points. It is `[N, K]`, where -1 means no
          neighbour, or a `tf.RaggedTensor` `[N, None]`.

        In a dense batch, each of these has a first axis `B`, and `neighbors` cannot be ragged.

    Output shape:
        `[N, filters[-1]]`, or `[B, N, filters[-1]]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> neighbors = fx.layers.KNN(16)(positions)
    >>> x = fx.layers.EdgeConv([32, 32])([positions, positions, neighbors])
    >>> y = fx.layers.EdgeConv(64, k=16)([x, positions])
    >>> print(y.shape)
    (4, 100, 64)
    """

    def __init__(
        self,
        filters: int | Sequence[int],
        activation: Any = "relu",
        use_bias: bool = True,
        offset_scale: float = 1.0,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        *,
        k: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters,
            activation,
            use_bias,
            offset_scale,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.k = None if k is None else check_positive_int("k", k)

    def _unpack(self, inputs: Any) -> list[Any]:
        if self.k is None:
            return self.unpack(inputs, "features", "positions", "neighbors")
        return [*self.unpack(inputs, "features", "positions"), None]

    def build(self, input_shape: Any) -> None:
        self._channels = check_channels("features", self._unpack(input_shape)[0])
        self._add_layers(2 * self._channels)

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> tf.Tensor:
        features, positions, neighbors = self._unpack(inputs)
        (features, positions), row_splits = as_packed(
            row_splits, features=features, positions=positions
        )
        [positions] = as_floats(positions=positions)
        features, real = _as_features(features, positions, self._channels), is_real(positions)
        if self.k is None:
            lists = _as_lists(neighbors, positions, "positions", positions)
        else:
            lists = _nearest(features, real, self.k, row_splits)

        (kernel, bias), *later = self._mlp()
        own, difference = tf.split(kernel, 2)
        difference *= self.offset_scale
        values = self._without_padding(features, real)
        if self._channels <= _MAX_SUBTRACTED:
            points, source_terms, row_terms = features, None, pointwise(values, own)
        else:
            source_terms = pointwise(values, difference)
            row_terms = pointwise(values, own - difference)
            points, difference = tf.zeros_like(real, tf.float32)[..., :0], tf.zeros_like(own)[:0]
        mask, layers = real[..., 0], [(difference, bias), *later]
        return self._maximum(
            EdgeNetwork(points, points, lists, mask, mask, source_terms, row_terms, layers)
        )

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> Shape:
        features, positions, neighbors = self._unpack(inputs_shape)
        return (*(neighbors or min(features, positions, key=len))[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


def _nearest(features: tf.Tensor, real: tf.Tensor, k: int, row_splits: tf.Tensor | None) -> Lists:
    own = own_lists(real)
    searched = group(tf.stop_gradient(features), own[..., 0], math.nan)
    found = knn(searched, k, row_splits=row_splits).indices
    # The search gives no list to a real point whose features are NaN, which would hide them.
    return Lists(tf.concat([own, found[..., 1:]], -1))


@serializable
class SetAbstraction(_EdgeMaximum):
    """The set abstraction of PointNet++ (Qi et al., 2017), on lists that are already found.

    For a query point `q` and each of its neighbours, with the position `p` and the features `f`, a
    stack of dense layers is applied to `[p - q, f]`. The output is the maximum over the
    neighbours, channel by channel. The weights are in the lists `kernels` and `biases`. The first
    kernel is `[D + C, filters[0]]`, and its first `D` rows belong to the offset.

    A point whose position is not finite is nobody's neighbour, even if a list names it. Such a
    query gets the output 0, and so does a query without neighbours.

    Args:
        filters: The width of one dense layer, or a list with the width of each.
        activation: The activation function, which follows every dense layer.
        use_bias: Whether the dense layers have biases.
        offset_scale: A factor for the offsets. Set it to about 1 divided by the radius of a
            neighbourhood, so that the scaled offsets are near 1.
        kernel_initializer: The initializer of the kernels.
        bias_initializer: The initializer of the biases.
        kernel_regularizer: The regularizer of the kernels.
        bias_regularizer: The regularizer of the biases.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on the kernels.
        bias_constraint: The constraint on the biases.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last. If the
        points have no features, leave them out or give None.

        - `features` is `[N, C]` and `positions` is `[N, D]`, for one cloud or for packed clouds.
          Ragged clouds `[B, None, ...]` are taken as their packed values.
        - `neighbors` holds indices into the `N` points. It is `[M, K]`, where -1 means no
          neighbour, or a `tf.RaggedTensor` `[M, None]`.
        - `query_positions` is `[M, D]`. Without it, `M` is `N`.

        In a dense batch, each of these has a first axis `B`, and `neighbors` cannot be ragged.

    Output shape:
        `[M, filters[-1]]`, or `[B, M, filters[-1]]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> centres, _ = fx.layers.Downsample(0.25)(positions)
    >>> neighbors = fx.layers.KNN(16, radius=0.4)([positions, centres])
    >>> y = fx.layers.SetAbstraction([32, 64])([positions, neighbors, centres])
    >>> print(y.shape)
    (4, 25, 64)
    """

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # Only the types tell `[positions, neighbors, queries]` apart, and `build` sees none.
        if isinstance(inputs, list | tuple) and list(map(_is_integer, inputs[1:])) == [True, False]:
            inputs = [None, *inputs]
        return super().__call__(inputs, *args, **kwargs)

    def _unpack(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, list | tuple) and len(inputs) == 2:
            inputs = [None, *inputs]
        return self.unpack(inputs, "features", "positions", "neighbors", optional="query_positions")

    def build(self, input_shape: Any) -> None:
        features, positions, _, _ = self._unpack(input_shape)
        self._channels = 0 if features is None else check_channels("features", features)
        self._dims = check_channels("positions", positions)
        self._add_layers(self._dims + self._channels)

    def call(self, inputs: Any) -> tf.Tensor:
        features, positions, neighbors, queries = self._unpack(inputs)
        if (features is None) != (self._channels == 0):
            built, given = ("with", "none") if self._channels else ("without", "some")
            raise ValueError(f"{self.name} was built {built} features, got {given}")
        rows = "positions" if queries is None else "query_positions"
        features, positions = packed_values(features=features, positions=positions)
        [queries] = packed_values(query_positions=queries)
        positions, queries = as_positions(positions=positions, query_positions=queries)
        check_channels("positions", positions.shape, self._dims)
        check_channels(rows, queries.shape, self._dims)
        lists, real = _as_lists(neighbors, positions, rows, queries), is_real(positions)

        (kernel, bias), *later = self._mlp()
        source_terms = None
        if features is not None:
            values = self._without_padding(_as_features(features, positions, self._channels), real)
            source_terms = pointwise(values, kernel[self._dims :])
        # Scaling the kernel scales the offsets without rounding any position.
        layers = [(kernel[: self._dims] * self.offset_scale, bias), *later]
        masks = real[..., 0], is_real(queries)[..., 0]
        return self._maximum(
            EdgeNetwork(positions, queries, lists, *masks, source_terms, None, layers)
        )

    def compute_output_shape(self, input_shape: Any) -> Shape:
        _, _, neighbors, _ = self._unpack(input_shape)
        return (*neighbors[:-1], self.filters)


def _is_integer(value: Any) -> bool:
    return hasattr(value, "dtype") and keras.backend.is_int_dtype(value.dtype)
