"""The layer that gives the offsets of neighbours."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops.offsets import relative_positions


@serializable
class RelativePositions(FlexopsLayer):
    """Gives the offset of each neighbour from its query point, and 0 for padding.

    It works as `fx.relative_positions` does. Use it instead of subtracting grouped positions, which
    leaves NaN in a padded batch and so ruins the weights of the next layer. The offsets keep the
    positions' type under every dtype policy.

    Input shape:
        A list `[positions, neighbors]`, optionally with `query_positions` last. The shapes are
        those of `FlexConv`.

    Output shape:
        The shape of `neighbors`, followed by `D`. The output is ragged if `neighbors` is.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> positions[0, 80:] = np.nan
    >>> offsets = fx.layers.RelativePositions()([positions, fx.layers.KNN(16)(positions)])
    >>> print(offsets.shape, np.isfinite(offsets).all())
    (4, 100, 16, 3) True
    """

    def call(self, inputs: Any) -> tf.Tensor:
        positions, neighbors, queries = self._unpack(inputs)
        return relative_positions(positions, neighbors, query_positions=queries)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        positions, neighbors, _ = self._unpack(input_shape)
        return (*neighbors, positions[-1])

    def _unpack(self, inputs: Any) -> list[Any]:
        return self.unpack(inputs, "positions", "neighbors", optional="query_positions")
