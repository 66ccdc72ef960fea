"""A network that labels every point."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import serializable
from tf_flexops.models._blocks import Up
from tf_flexops.models._class_weights import PointWeighting
from tf_flexops.models._network import Network
from tf_flexops.models._one_pass import in_one_pass
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._ordering import spatial_order
from tf_flexops.ops.grouping import group


@serializable
class FlexSegmenter(Network, PointWeighting):
    """A network that gives class logits for every point of a cloud.

    It is a residual encoder-decoder of Flex-Convolutions on farthest-point samples of the cloud. A
    cloud's result does not depend on the other clouds in its batch.

    A point whose position is not finite is padding. It changes no other point's result, and its
    logits are 0. Padding and points with the label -1 are left out of the loss and of every metric.
    In `fit`, `class_weight` gives each point the weight of its class.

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
        Logits in the form of the input. They are `[B, N, num_classes]` for a dense batch, a
        `tf.RaggedTensor` `[B, None, num_classes]` for a ragged one, and `[P, num_classes]` for a
        packed one.

    Example:

    >>> model = fx.models.FlexSegmenter(num_classes=5, widths=(8, 16))
    >>> positions = np.random.rand(2, 100, 3).astype("float32")
    >>> features = np.ones((2, 100, 1), "float32")
    >>> print(model([positions, features]).shape)
    (2, 100, 5)
    >>> ragged = [tf.RaggedTensor.from_tensor(x, lengths=[100, 30]) for x in (positions, features)]
    >>> print(model(ragged)[1].shape)
    (30, 5)
    """

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int] = (32, 48, 64, 96),
        k: int = 16,
        length_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, widths, k, length_scale, **kwargs)
        self.ups = [
            Up(width, level, dtype=self.dtype_policy)
            for level, width in enumerate(self.widths[:-1])
        ]
        self.hidden = keras.layers.Dense(self.widths[0], "relu", dtype=self.dtype_policy)
        # A softmax needs more than 16 bits.
        self.logits = keras.layers.Dense(self.num_classes, dtype=self.variable_dtype)

    def _compute_logits(
        self, positions: tf.Tensor, features: tf.Tensor, row_splits: tf.Tensor | None
    ) -> tf.Tensor:
        order, ranks = spatial_order(positions, row_splits)
        encoded, scales = self._encode_in_order([positions, features], order, row_splits)
        features = encoded[-1]
        for level, up in reversed(list(enumerate(self.ups))):
            features = up([features, scales[level + 1], encoded[level], scales[level]])
        logits = in_one_pass([(self.hidden, features)], then=self.logits)
        logits = tf.where(is_real(scales[0].positions), logits, 0)
        return group(logits, ranks)
