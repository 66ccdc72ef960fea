"""Keras 3 losses for models that predict clouds."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_flexops.layers._base import serializable
from tf_flexops.layers._ragged import as_ragged
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._shapes import check_shapes
from tf_flexops.ops._tensors import TensorLike, as_tensor
from tf_flexops.ops.geometry import chamfer_distance
from tf_flexops.ops.pooling import global_pool

__all__ = ["Chamfer"]

_Clouds: TypeAlias = tf.Tensor | tf.RaggedTensor


@serializable
class Chamfer(keras.losses.Loss):
    """The Chamfer distance between each true cloud and its prediction.

    `y_true` is `[B, N, D]` and `y_pred` is `[B, M, D]`. Either or both may be a `tf.RaggedTensor`
    `[B, None, D]`, and `sample_weight` has one value for each cloud. The distance is that of
    `fx.chamfer_distance`. It is computed in float64 if either input is float64, and otherwise in
    float32.

    True points that are not finite are padding, and a true cloud without points has the loss 0. In
    a dense prediction, a point whose coordinates are all NaN is padding. Any other predicted value
    that is not finite makes the cloud's loss NaN. So does a prediction without points, if the true
    cloud has some. A model that has diverged therefore does not get a perfect loss.

    Args:
        reduction: How to combine the losses of the clouds, as in `keras.losses.Loss`. The default
            is their mean, and `None` gives all of them, as `[B]`.
        name: The name of the loss.
        dtype: The type of the result, which is float32 by default. It does not apply to positions.

    Example:

    >>> loss = fx.losses.Chamfer(reduction=None)
    >>> truth = np.array([[[0.0], [2.0]], [[0.0], [2.0]]])
    >>> loss(truth, np.array([[[3.0]], [[np.nan]]])).numpy().tolist()
    [6.0, nan]
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "chamfer",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> tf.Tensor:
        # Keras's own `__call__` would first narrow the positions to the type of the loss.
        if sample_weight is not None:
            sample_weight = as_tensor("sample_weight", sample_weight)
            if sample_weight.shape.rank and sample_weight.shape[1:].as_list() not in ([], [1]):
                raise ValueError(
                    "sample_weight must have one value for each cloud, got shape "
                    f"{sample_weight.shape}"
                )
        losses = self.call(y_true, y_pred)
        return _Reduction(self.name, self.reduction, self.dtype)(losses, losses, sample_weight)

    def call(self, y_true: TensorLike, y_pred: TensorLike) -> tf.Tensor:
        truth, predicted = _as_clouds("y_true", y_true), _as_clouds("y_pred", y_pred)
        check_shapes({"y_true": (truth.shape, "B N D"), "y_pred": (predicted.shape, "B M D")})
        dtype = tf.float64 if tf.float64 in (truth.dtype, predicted.dtype) else tf.float32
        truth, predicted = tf.cast(truth, dtype), tf.cast(predicted, dtype)

        is_faulty = _is_not_real if _is_ragged(predicted) else _is_neither_real_nor_padding
        has_vanished = _has_any(is_real, truth) & ~_has_any(is_real, predicted)
        has_diverged = _has_any(is_faulty, predicted) | has_vanished
        if _is_ragged(truth) != _is_ragged(predicted):
            truth, predicted = _to_ragged(truth), _to_ragged(predicted)
        return tf.where(has_diverged, tf.cast(math.nan, dtype), chamfer_distance(truth, predicted))


class _Reduction(keras.losses.Loss):
    """Weighs and reduces losses that are known already, as Keras does."""

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return y_pred


def _is_ragged(clouds: _Clouds) -> bool:
    return isinstance(clouds, tf.RaggedTensor)


def _as_clouds(name: str, clouds: TensorLike) -> _Clouds:
    return as_ragged(name, clouds, None) if _is_ragged(clouds) else as_tensor(name, clouds)


def _to_ragged(clouds: _Clouds) -> tf.RaggedTensor:
    return clouds if _is_ragged(clouds) else tf.RaggedTensor.from_tensor(clouds)


def _is_not_real(points: tf.Tensor) -> tf.Tensor:
    return ~is_real(points)


def _is_neither_real_nor_padding(points: tf.Tensor) -> tf.Tensor:
    return ~is_real(points) & ~tf.reduce_all(tf.math.is_nan(points), -1, keepdims=True)


def _has_any(test: Callable[[tf.Tensor], tf.Tensor], clouds: _Clouds) -> tf.Tensor:
    """Whether some point of each cloud passes `test`."""
    passes = tf.ragged.map_flat_values(lambda points: tf.cast(test(points), tf.float32), clouds)
    return global_pool(passes, "max")[:, 0] > 0
