"""What the networks share: arguments, encoder, unlabelled points, export."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer
from tf_flexops.models._blocks import Encoder
from tf_flexops.models._pyramid import Pyramid, Scale
from tf_flexops.ops._clouds import as_points, is_real
from tf_flexops.ops._options import check_number, check_positive_int
from tf_flexops.ops._ordering import spatial_order
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops.grouping import group


class PointModel(FlexopsLayer, keras.Model):
    """A model called on `[positions [B, N, 3], features [B, N, C]]`."""

    def __init__(self, num_classes: int, widths: Sequence[int], k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_positive_int("num_classes", num_classes)
        if not isinstance(widths, Sequence) or not widths:
            raise ValueError(f"widths must list the channels of each scale, got {widths!r}")
        self.widths = tuple(check_positive_int("widths", width) for width in widths)
        self.k = check_positive_int("k", k)
        self._position_type = "float32"

    def build(self, input_shape: Any) -> None:
        positions, features = self.unpack(input_shape, "positions", "features")
        if len(positions) != 3 or positions[-1] != 3:
            raise ValueError(f"positions must have shape [B, N, 3], got {positions}")
        if len(features) != 3 or not features[-1]:
            raise ValueError(
                f"features must have shape [B, N, C] with C known and above 0, got {features}; "
                "for points with no attributes, give ones"
            )
        self.channels = features[-1]
        with tf.init_scope():  # one point builds every layer
            self.call([tf.zeros((1, 1, 3)), tf.zeros((1, 1, self.channels))])

    def checked(self, inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        positions, features = self.unpack(inputs, "positions", "features")
        positions = as_points("positions", positions)
        self._position_type = positions.dtype.name
        for name, tensor, size in (
            ("positions", positions, 3),
            ("features", features, self.channels),
        ):
            if not tensor.shape.is_compatible_with([None, None, size]):
                raise ValueError(f"{name} must have shape [B, N, {size}], got {tensor.shape}")
        demand = "features must have one row for each of positions"
        features = one_for_each_row(demand, features, positions, channels=True)
        return positions, tf.cast(features, self.compute_dtype)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        loss = super().compute_loss(x, *self._labelled(x, y, y_pred, sample_weight), training)
        return tf.reduce_sum(loss)  # with no rows, Keras gives an empty tensor

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, *self._labelled(x, y, y_pred, sample_weight))

    def _labelled(self, x: Any, labels: Any, logits: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Picks the rows that count. Zero weights would not do: most metrics ignore them."""
        if labels is None:
            return labels, logits, weights
        labels, logits = tf.convert_to_tensor(labels), tf.convert_to_tensor(logits)
        rank = len(logits.shape) - 1
        if len(labels.shape) > rank and labels.shape[-1] != 1:
            counted = tf.reduce_any(labels != 0, -1)  # as `one_hot` encodes -1
        else:
            counted = tf.reshape(tf.cast(labels, tf.float32) >= 0, tf.shape(logits)[:-1])
        if rank == 2 and x is not None:
            counted &= is_real(x[0])[..., 0]
        rows = tf.where(counted)
        if weights is not None:
            weights = tf.convert_to_tensor(weights)
            weights = tf.gather_nd(weights, rows[:, : len(weights.shape)])
        return tf.gather_nd(labels, rows), tf.gather_nd(logits, rows), weights

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Leaves B and N open, where Keras would fix N to that of the first call."""
        if input_signature is None and self.built:
            input_signature = [
                [
                    tf.TensorSpec((None, None, 3), self._position_type, "positions"),
                    tf.TensorSpec((None, None, self.channels), self.variable_dtype, "features"),
                ]
            ]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        own = ("num_classes", "widths", "k")
        return super().get_config() | {name: getattr(self, name) for name in own}


class Network(PointModel):
    """A `PointModel` that encodes each cloud on a pyramid of farthest-point samples."""

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int],
        k: int,
        length_scale: float | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, widths, k, **kwargs)
        self.length_scale = None
        if length_scale is not None:
            self.length_scale = check_number("length_scale", length_scale)
            if not 0 < self.length_scale < math.inf:
                raise ValueError(f"length_scale must be finite and above 0, got {length_scale}")
        self.pyramid = Pyramid(len(self.widths), self.k, self.length_scale)
        self.encoder = Encoder(self.widths, dtype=self.dtype_policy)

    def encode(self, inputs: Any) -> tuple[list[tf.Tensor], list[Scale], tf.Tensor]:
        """Returns each scale's features and points, and the order in which it holds the input."""
        positions, features = self.checked(inputs)
        features = tf.where(is_real(positions), features, 0)
        # Gathering from shuffled points costs several times as much.
        order = spatial_order(positions)
        scales = self.pyramid(group(positions, order))
        return self.encoder((group(features, order), scales)), scales, order

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"length_scale": self.length_scale}
