"""The layers that go between ragged batches and packed ones."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, count_clouds, serializable
from tf_flexops.layers._ragged import as_ragged
from tf_flexops.ops.packing import pack


@serializable
class Pack(FlexopsLayer):
    """Turns a ragged or dense batch into packed values and their row splits.

    Several of Keras's own layers, such as `Dense` and `Dropout`, do not take a `tf.RaggedTensor`.
    They all take packed values, which are an ordinary tensor with one row for each point. Packing
    copies nothing, and the values keep their type under every dtype policy.

    A dense batch is packed as clouds of equal size, with any padding that it has. The rows of the
    input need not be clouds: the layer also packs what `Group` gathers with ragged neighbour lists.

    Input shape:
        A `tf.RaggedTensor` `[B, None, ...]`, or a tensor `[B, N, ...]`.

    Output shape:
        A tuple `(values, row_splits)`. `values` is `[P, ...]`, where `P` is the number of points
        in all clouds together, and `row_splits` is int64 `[B + 1]`. Cloud `b` is
        `values[row_splits[b]:row_splits[b + 1]]`.

    Example:

    >>> clouds = tf.RaggedTensor.from_row_lengths(tf.zeros((7, 3)), [5, 2])
    >>> values, row_splits = fx.layers.Pack()(clouds)
    >>> print(values.shape, row_splits.numpy())
    (7, 3) [0 5 7]
    """

    def call(self, inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        [clouds] = self.unpack(inputs, "clouds")
        if isinstance(clouds, tf.RaggedTensor):
            return pack(clouds)
        if (clouds.shape.rank or 0) < 2:
            raise ValueError(f"clouds must have shape [B, N, ...], got {clouds.shape}")
        shape = tf.shape(clouds, tf.int64)
        values = tf.reshape(clouds, tf.concat([shape[:1] * shape[1:2], shape[2:]], 0))
        values_shape, splits_shape = self.compute_output_shape(tuple(clouds.shape))
        row_splits = tf.range(shape[0] + 1) * shape[1]
        return tf.ensure_shape(values, values_shape), tf.ensure_shape(row_splits, splits_shape)

    def compute_output_shape(self, input_shape: Any) -> tuple[Shape, Shape]:
        [(batch, size, *inner)] = self.unpack(input_shape, "clouds")
        total = None if batch is None or size is None else batch * size
        return (total, *inner), (None if batch is None else batch + 1,)


@serializable
class Unpack(FlexopsLayer):
    """Turns packed values and their row splits into a ragged batch.

    This is the reverse of `Pack`. Use it where a model should give one result for each cloud's
    points. Keras's losses do not take ragged tensors, so train on the packed values.

    Call arguments:
        inputs: The packed values.
        row_splits: The `[B + 1]` row splits that divide the values into clouds.

    Input shape:
        `[P, ...]`, where `P` is the number of points in all clouds together.

    Output shape:
        A `tf.RaggedTensor` `[B, None, ...]` of the values' type.

    Example:

    >>> fx.layers.Unpack()(np.array([1, 2, 3, 4]), row_splits=np.array([0, 3, 4]))
    <tf.RaggedTensor [[1, 2, 3], [4]]>
    """

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> tf.RaggedTensor:
        [values] = self.unpack(inputs, "values")
        if row_splits is None:
            raise ValueError("Unpack needs the keyword row_splits, got none")
        return as_ragged("values", values, row_splits)

    def compute_output_shape(self, inputs_shape: Any, row_splits_shape: Shape) -> Shape:
        [values] = self.unpack(inputs_shape, "values")
        return (count_clouds(row_splits_shape), None, *values[1:])
