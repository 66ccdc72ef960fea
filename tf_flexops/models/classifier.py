"""A network that labels whole clouds."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops import layers
from tf_flexops.layers._base import serializable
from tf_flexops.models._network import Network


@serializable
class FlexClassifier(Network):
    """A network that gives class logits for each whole cloud.

    It has the encoder of `FlexSegmenter`, and pools the coarsest scale over each cloud. A cloud's
    result does not depend on the other clouds in its batch.

    A point whose position is not finite is padding, and changes no result. Clouds with the label -1
    are left out of the loss and of every metric.

    Args:
        num_classes: The number of classes.
        widths: The number of channels at each scale, finest first. Each scale keeps a quarter of
            the points of the one before it.
        k: The number of neighbours in each convolution.
        length_scale: The usual distance from a point to its `k`-th neighbour. Offsets between
            points are divided by it. By default it is measured on each cloud, so that units do not
            matter and the network cannot see how large an object is.

    Call arguments:
        inputs: The list `[positions, features]`, or `[positions, features, row_splits]`.
        row_splits: The row splits of a packed batch, if they are not in the list.

    Input shape:
        A batch of clouds, in one of three forms. All three use the same weights.

        - Dense: `positions` is `[B, N, 3]` and `features` is `[B, N, C]`.
        - Ragged: both are a `tf.RaggedTensor`, `[B, None, 3]` and `[B, None, C]`.
        - Packed: `positions` is `[P, 3]`, `features` is `[P, C]` and `row_splits` is `[B + 1]`.

    Output shape:
        Logits `[B, num_classes]`.

    Example:

    >>> model = fx.models.FlexClassifier(num_classes=10, widths=(8, 16))
    >>> positions, row_splits = fx.pack([np.random.rand(100, 3), np.random.rand(30, 3)])
    >>> print(model([positions, tf.ones((130, 1)), row_splits]).shape)
    (2, 10)
    """

    _labels_each_point = False

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int] = (32, 64, 96),
        k: int = 16,
        length_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, widths, k, length_scale, **kwargs)
        self.pools = [layers.GlobalPool(kind, dtype=self.dtype_policy) for kind in ("max", "mean")]
        self.hidden = keras.layers.Dense(self.widths[-1], "relu", dtype=self.dtype_policy)
        # A softmax needs more than 16 bits.
        self.logits = keras.layers.Dense(self.num_classes, dtype=self.variable_dtype)

    def _compute_logits(
        self, positions: tf.Tensor, features: tf.Tensor, row_splits: tf.Tensor | None
    ) -> tf.Tensor:
        encoded, (*_, coarsest), _ = self.encode([positions, features], row_splits)
        pooled = [
            pool([encoded[-1], coarsest.positions], row_splits=coarsest.splits)
            for pool in self.pools
        ]
        return self.logits(self.hidden(tf.concat(pooled, -1)))
