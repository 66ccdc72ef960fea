"""A network that labels every point."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.models._blocks import Up
from tf_flexops.models._class_weights import PointWeighting
from tf_flexops.models._network import Network
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._ordering import argsort
from tf_flexops.ops.grouping import group


@serializable
class FlexSegmenter(Network, PointWeighting):
    """A residual encoder-decoder that gives logits `[B, N, num_classes]`.

    Called on `[positions [B, N, 3], features [B, N, C]]`, with any B and N. A point whose position
    is not finite is padding: it changes no other point's result, and its logits are 0. Padding
    and points labelled -1 are left out of the loss and of every metric.

    Args:
        num_classes: the number of logits for each point.
        widths: the channels of each scale, finest first. Each keeps a quarter of the points.
        k: the number of neighbours in each convolution.
        length_scale: the usual distance from a point to its k-th neighbour, which offsets are
            divided by. By default it is measured on each cloud, so units do not matter, and the
            network is blind to size.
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

    def call(self, inputs: Any) -> tf.Tensor:
        encoded, scales, order = self.encode(inputs)
        features = encoded[-1]
        for level, up in reversed(list(enumerate(self.ups))):
            fine, coarse = scales[level : level + 2]
            features = up(
                [features, coarse.positions, encoded[level], fine.positions, fine.neighbors]
            )
        logits = tf.where(is_real(scales[0].positions), self.logits(self.hidden(features)), 0)
        return group(logits, argsort(order))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[0][:-1], self.num_classes)
