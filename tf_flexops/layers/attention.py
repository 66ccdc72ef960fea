"""Layers in which each point attends to its neighbours."""

import math
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._filters import PointFilterLayer
from tf_flexops.layers._fusing import can_fuse
from tf_flexops.ops._attention_steps import (
    grouped_sum,
    list_outer,
    list_product,
    list_softmax,
    points_of,
    reshaped,
    shape_ending,
)
from tf_flexops.ops._clouds import as_positions, is_real
from tf_flexops.ops._fused import DenseLayers, fused_dense
from tf_flexops.ops._gradients import widened
from tf_flexops.ops._lists import Lists, as_lists, own_lists
from tf_flexops.ops._options import check_finite, check_flag, check_positive_int
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops._tensors import as_floats
from tf_flexops.ops.attention import neighbor_attention
from tf_flexops.ops.grouping import group
from tf_flexops.ops.offsets import relative_positions
from tf_flexops.ops.pooling import flex_pool


class _Neighborhoods(NamedTuple):
    """A layer's inputs, with the features of padding set to 0 and no edge that names padding."""

    features: tf.Tensor
    query_features: tf.Tensor
    lists: Lists
    offsets: tf.Tensor
    real_rows: tf.Tensor  # each row's own number, or -1 for padding


def _like_lists(lists: Lists, edges: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    if not lists.ragged:
        return edges
    return tf.RaggedTensor.from_row_splits(edges, lists.splits, validate=False)


class _Attention(PointFilterLayer):
    def __init__(
        self,
        filters: int,
        activation: Any,
        use_bias: bool,
        position_units: int,
        offset_scale: float,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.position_units = check_positive_int("position_units", position_units)
        self.offset_scale = check_finite("offset_scale", offset_scale)

    def _divisor(self, name: str, value: Any) -> int:
        if self.filters % check_positive_int(name, value):
            raise ValueError(f"{name} must divide filters, {self.filters}, got {value}")
        return int(value)

    def _build_projections(self, input_shape: Any) -> int:
        """Returns the number of coordinates."""
        dims, channels, _ = self._sizes(input_shape)
        self.query_kernel = self._add_matrix("query_kernel", channels, self.filters)
        self.key_kernel = self._add_matrix("key_kernel", channels, self.filters)
        self.value_kernel = self._add_matrix("value_kernel", channels, self.filters)
        return dims

    def _build_encoding(self, dims: int, outputs: int) -> None:
        self.offset_kernel = self._add_matrix("offset_kernel", dims, self.position_units)
        self.offset_bias = self._add_inner_bias("offset_bias", self.position_units)
        self.position_kernel = self._add_matrix("position_kernel", self.position_units, outputs)

    def _add_matrix(self, name: str, *shape: int) -> keras.Variable:
        glorot = keras.initializers.GlorotUniform()
        return self._add_kernel(name, shape, lambda shape: glorot(shape, "float32"))

    def _add_inner_bias(self, name: str, size: int) -> keras.Variable:
        return self.add_weight(name=name, shape=(size,), initializer="zeros", autocast=False)

    def _neighborhoods(self, inputs: Any, query_features: Any) -> _Neighborhoods:
        features, positions, neighbors, queries = self._unpack(inputs)
        positions, features = packed_values(positions=positions, features=features)
        queries, query_features = packed_values(
            query_positions=queries, query_features=query_features
        )
        is_strided = queries is not None
        positions, queries = as_positions(positions=positions, query_positions=queries)
        # This checks the lists against both clouds.
        offsets = relative_positions(positions, neighbors, query_positions=queries)
        lists = as_lists("neighbors", neighbors, "positions", positions)
        real_points = own_lists(is_real(positions))
        real_rows = own_lists(is_real(queries)) if is_strided else real_points
        lists = Lists(group(real_points, lists.indices, -1)[..., 0], lists.splits)

        def cleared(name: str, rows: Any, real: tf.Tensor, cloud: str) -> tf.Tensor:
            [rows] = as_floats(**{name: rows})
            demand = f"{name} must have one row for each of {cloud}"
            rows = one_for_each_row(demand, rows, real, channels=True)
            channels = self.query_kernel.shape[0]
            if rows.shape[-1] not in (None, channels):
                raise ValueError(f"{name} must have {channels} channels, got shape {rows.shape}")
            return group(self.to_compute_type(rows), real[..., 0])

        features = cleared("features", features, real_points, "positions")
        if query_features is not None:
            query_features = cleared("query_features", query_features, real_rows, "the queries")
        elif is_strided:
            query_features = flex_pool(features, _like_lists(lists, lists.indices), "mean")
        else:
            query_features = features
        offsets = offsets.values if lists.ragged else offsets
        offsets = tf.cast(offsets, tf.float64 if features.dtype == tf.float64 else tf.float32)
        return _Neighborhoods(features, query_features, lists, offsets, real_rows[..., 0])

    def _dense(
        self,
        rows: tf.Tensor,
        kernel: Any,
        bias: Any = None,
        activation: str = "linear",
        addend: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """A dense layer in the type of `rows`. TensorFlow's own is slow where it is narrow."""
        channels, width = kernel.shape
        kernel = tf.cast(kernel, rows.dtype)
        bias = tf.zeros([width], rows.dtype) if bias is None else tf.cast(bias, rows.dtype)
        flat = tf.reshape(rows, [-1, channels])
        addend = None if addend is None else tf.reshape(addend, [-1, width])
        if can_fuse(self):
            flat = fused_dense(DenseLayers([(flat, kernel)], bias, activation, addend=addend))
        else:
            flat = keras.activations.get(activation)(tf.matmul(flat, kernel) + bias)
            flat = flat if addend is None else flat + addend
        return tf.reshape(flat, shape_ending(rows, 1, width))

    def _output(self, rows: tf.Tensor, near: _Neighborhoods) -> tf.Tensor:
        return self.activation(group(tf.cast(rows, self.compute_dtype), near.real_rows))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        _, _, neighbors, _ = self._unpack(input_shape)
        return (*neighbors[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        own = {"position_units": self.position_units, "offset_scale": self.offset_scale}
        return super().get_config() | own


@serializable
class NeighborAttention(_Attention):
    """Multi-head dot-product attention over each point's neighbours.

    The layer projects the features to queries, keys and values, applies `fx.neighbor_attention`,
    and mixes the heads with a last projection. A small network turns each neighbour's offset into a
    bias for each head, which tells the layer where that neighbour lies:
    `relu(offset_scale * offset @ offset_kernel + offset_bias) @ position_kernel`.

    Points whose positions are not finite are padding. They are never attended to, and their own
    rows are 0 before the activation.

    Args:
        filters: The number of output channels, which the heads share equally.
        num_heads: The number of heads. It must divide `filters`.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        use_offsets: Whether to learn the bias. Without it, positions only mark the padding.
        position_units: The width of the hidden layer that makes the bias.
        offset_scale: A factor for the offsets. Set it to about 1 divided by the distance between
            neighbours, so that the scaled offsets are near 1.
        **kwargs: The initializers, regularizers and constraints that `FlexConv` takes. Those of the
            kernel apply to every matrix, and those of the bias to `feature_bias`.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last. The
        shapes are those of `FlexConv`. The queries are made from the keyword argument
        `query_features` `[..., M, Cin]`. By default these are `features` or, with
        `query_positions`, the mean of each row's neighbours.

    Output shape:
        `[M, filters]`, or `[B, M, filters]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> features = np.random.rand(4, 100, 8).astype("float32")
    >>> neighbors = fx.layers.KNN(16)(positions)
    >>> y = fx.layers.NeighborAttention(32, num_heads=4)([features, positions, neighbors])
    >>> print(y.shape)
    (4, 100, 32)
    """

    def __init__(
        self,
        filters: int,
        num_heads: int = 4,
        activation: Any = None,
        use_bias: bool = True,
        use_offsets: bool = True,
        position_units: int = 8,
        offset_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, activation, use_bias, position_units, offset_scale, **kwargs)
        self.num_heads = self._divisor("num_heads", num_heads)
        self.use_offsets = check_flag("use_offsets", use_offsets)

    def build(self, input_shape: Any) -> None:
        dims = self._build_projections(input_shape)
        # A bias of the keys would not change the softmax, and the output's includes the values'.
        self.query_bias = self._add_inner_bias("query_bias", self.filters)
        self.output_kernel = self._add_matrix("output_kernel", self.filters, self.filters)
        if self.use_offsets:
            self._build_encoding(dims, self.num_heads)
        self._add_bias()

    def call(self, inputs: Any, query_features: Any = None) -> tf.Tensor:
        near = self._neighborhoods(inputs, query_features)

        def heads(*arguments: Any) -> tf.Tensor:
            rows = self._dense(*arguments)
            return reshaped(rows, 1, self.num_heads, self.filters // self.num_heads)

        bias = None
        if self.use_offsets:
            kernel = _wide(self.offset_kernel) * self.offset_scale
            hidden = self._dense(near.offsets, kernel, self.offset_bias, "relu")
            bias = self.to_compute_type(self._dense(hidden, self.position_kernel))
        rows = neighbor_attention(
            heads(near.query_features, self.query_kernel, self.query_bias),
            heads(near.features, self.key_kernel),
            heads(near.features, self.value_kernel),
            _like_lists(near.lists, near.lists.indices),
            bias=None if bias is None else _like_lists(near.lists, bias),
        )
        rows = self._dense(reshaped(rows, 2, self.filters), self.output_kernel, self.feature_bias)
        return self._output(rows, near)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_heads": self.num_heads, "use_offsets": self.use_offsets}


@serializable
class PointTransformer(_Attention):
    """The vector attention of Point Transformer (Zhao et al., ICCV 2021).

    Let `q`, `k` and `v` be the features times `query_kernel`, `key_kernel` and `value_kernel`. For
    row `m` and each of its neighbours `j`, the layer finds

    ```
    hidden = relu(offset_scale * offset @ offset_kernel + offset_bias)
    delta = hidden @ position_kernel + position_bias
    logits = relu((q[m] - k[j] + delta) @ relation_kernel + relation_bias) @ logit_kernel
    ```

    There is one logit for each group of consecutive channels. The output is the mean of
    `v[j] + delta`, weighted by the softmax of the logits over the row, as in `fx.softmax_pool`. The
    sums are arranged so that no array holds `filters` values for each edge.

    This is the attention alone. The paper's block puts a dense layer before and after it, and adds
    the block's input. The batch normalisation in the authors' code is left out.

    Points whose positions are not finite are padding, and are never attended to. Their own rows
    are 0 before the activation. Other rows without neighbours get only the bias.

    Args:
        filters: The number of output channels.
        groups: The number of groups, which must divide `filters`. By default a group has 8
            channels, or the largest of 4, 2 and 1 that divides `filters`. With `groups=filters`,
            each channel has its own weights, at the price of arrays with that many for each edge.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        position_units: The width of `hidden`. The layer adds a constant unit, so 3, 7 and 15 fill
            the CPU's vectors.
        offset_scale: A factor for the offsets. Set it to about 1 divided by the distance between
            neighbours, so that the scaled offsets are near 1.
        **kwargs: The initializers, regularizers and constraints that `FlexConv` takes. Those of the
            kernel apply to every matrix, and those of the bias to `feature_bias`.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last. The
        shapes are those of `FlexConv`. `q` is made from the keyword argument `query_features`
        `[..., M, Cin]`. By default these are `features` or, with `query_positions`, the mean of
        each row's neighbours.

    Output shape:
        `[M, filters]`, or `[B, M, filters]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> features = np.random.rand(4, 100, 8).astype("float32")
    >>> neighbors = fx.layers.KNN(16)(positions)
    >>> y = fx.layers.PointTransformer(32, offset_scale=4)([features, positions, neighbors])
    >>> print(y.shape)
    (4, 100, 32)
    """

    def __init__(
        self,
        filters: int,
        groups: int | None = None,
        activation: Any = None,
        use_bias: bool = True,
        position_units: int = 7,
        offset_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, activation, use_bias, position_units, offset_scale, **kwargs)
        usual = self.filters // math.gcd(self.filters, 8)
        self.groups = self._divisor("groups", usual if groups is None else groups)

    def build(self, input_shape: Any) -> None:
        self._build_encoding(self._build_projections(input_shape), self.filters)
        # Biases of the projections would repeat these two, and one of the logits has no effect.
        self.position_bias = self._add_inner_bias("position_bias", self.filters)
        self.relation_kernel = self._add_matrix("relation_kernel", self.filters, self.groups)
        self.relation_bias = self._add_inner_bias("relation_bias", self.groups)
        self.logit_kernel = self._add_matrix("logit_kernel", self.groups, self.groups)
        self._add_bias()

    def call(self, inputs: Any, query_features: Any = None) -> tf.Tensor:
        near = self._neighborhoods(inputs, query_features)
        lists, groups, units = near.lists, self.groups, self.position_units + 1
        # A last hidden unit is always 1, so that delta is `hidden @ encoding`.
        kernel = tf.pad(_wide(self.offset_kernel) * self.offset_scale, [[0, 0], [0, 1]])
        bias = tf.pad(_wide(self.offset_bias), [[0, 1]], constant_values=1)
        hidden = self._dense(near.offsets, kernel, bias, "relu")
        encoding = tf.concat([_wide(self.position_kernel), _wide(self.position_bias)[None]], 0)

        values = self._dense(near.features, self.value_kernel)
        values = reshaped(values, 1, groups, self.filters // groups)
        points = points_of(values)
        weights = list_softmax(points, lists, self._logits(near, points, hidden, encoding))
        sums = reshaped(grouped_sum(values, lists, weights), 2, self.filters)
        # Each group's weighted mean of delta is its weighted mean of `hidden`, encoded.
        means = reshaped(list_outer(points, lists, hidden, weights), 2, units * groups)
        membership = tf.repeat(tf.eye(groups, dtype=encoding.dtype), self.filters // groups, 1)
        kernel = tf.reshape(encoding[:, tf.newaxis] * membership, [units * groups, self.filters])
        return self._output(self._dense(means, kernel, self.feature_bias, addend=sums), near)

    def _logits(
        self, near: _Neighborhoods, points: tf.Tensor, hidden: tf.Tensor, encoding: tf.Tensor
    ) -> tf.Tensor:
        """Applies `relation_kernel` to each term before any of them is copied to the edges."""
        relation, groups, units = _wide(self.relation_kernel), self.groups, encoding.shape[0]
        keys = self._dense(widened(near.features), -_wide(self.key_kernel) @ relation)
        queries = self._dense(
            widened(near.query_features), _wide(self.query_kernel) @ relation, self.relation_bias
        )
        # Each row gets its own matrix for `hidden`, with the query added for the unit that is 1.
        into_last = tf.pad(
            tf.eye(groups, dtype=relation.dtype), [[0, 0], [groups * (units - 1), 0]]
        )
        matrices = self._dense(queries, into_last, tf.reshape(encoding @ relation, [-1]))
        sums = list_product(points, near.lists, hidden, reshaped(matrices, 1, units, groups))
        sums += group(keys, near.lists.indices)
        return self._dense(tf.nn.relu(sums), self.logit_kernel)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"groups": self.groups}


def _wide(weight: keras.Variable) -> tf.Tensor:
    return widened(tf.convert_to_tensor(weight))
