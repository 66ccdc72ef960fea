"""A network that labels whole clouds."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops import layers
from tf_flexops.layers._base import Shape, serializable
from tf_flexops.models._network import Network


@serializable
class FlexClassifier(Network):
    """The encoder of `FlexSegmenter`, pooled over each cloud to logits `[B, num_classes]`.

    It has the segmenter's inputs and arguments. Clouds labelled -1 are left out of the loss and
    of every metric.
    """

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

    def call(self, inputs: Any) -> tf.Tensor:
        encoded, scales, _ = self.encode(inputs)
        pooled = [pool([encoded[-1], scales[-1].positions]) for pool in self.pools]
        return self.logits(self.hidden(tf.concat(pooled, -1)))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (input_shape[0][0], self.num_classes)
