"""Makes `class_weight` weigh points. Keras would take each cloud's labels for a one-hot row."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.models._unequal_clouds import UnequalClouds, named_arguments


class PointWeighting(UnequalClouds):
    """For labels `[B, N]`, `[B, N, 1]` or one-hot `[B, N, classes]`, dense or ragged."""

    _class_weight: tuple[tuple[int, float], ...] = ()

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        given = named_arguments(keras.Model.fit, args, kwargs)
        if not (class_weight := given.pop("class_weight", None)):
            return super().fit(**given)
        # The weights become part of the traced step.
        self._class_weight, self.train_function = _pairs(class_weight), None
        try:
            return super().fit(**given)
        finally:
            self._class_weight, self.train_function = (), None

    def train_step(self, data: Any) -> Any:
        if self._class_weight:
            x, y, sample_weight = self._batch_by_cloud(data)
            data = x, y, _point_weights(y, self._class_weight, sample_weight)
        return super().train_step(data)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        if class_weight:
            x, y, sample_weight = self._by_cloud(x, y, sample_weight)
            sample_weight = _point_weights(y, _pairs(class_weight), sample_weight)
        return super().train_on_batch(x, y, sample_weight, return_dict=return_dict)


def _pairs(class_weight: Mapping[Any, Any]) -> tuple[tuple[int, float], ...]:
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must map class indices to weights, got {class_weight!r}")
    return tuple((int(index), float(weight)) for index, weight in class_weight.items())


def _point_weights(labels: Any, pairs: Any, sample_weight: Any) -> tf.Tensor:
    if sample_weight is not None:
        raise ValueError("give class_weight or sample_weight, not both")
    if isinstance(labels, tf.RaggedTensor):
        return labels.with_values(_point_weights(labels.values[tf.newaxis], pairs, None)[0])
    labels = tf.convert_to_tensor(labels)
    if len(labels.shape) == 3:
        labels = labels[..., 0] if labels.shape[-1] == 1 else tf.argmax(labels, -1)
    labels = tf.cast(labels, tf.int64)
    weights = tf.ones_like(labels, tf.float32)
    for index, weight in pairs:
        weights = tf.where(labels == index, weight, weights)
    return weights
