"""Lets Keras train on packed and ragged batches, whose clouds differ in size."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flexops.layers._ragged import as_ragged, ragged_like
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops._shapes import checked_when_run
from tf_flexops.ops._tensors import as_tensor


def is_packed(x: Any) -> bool:
    """Whether `x` is `[positions, features, row_splits]`."""
    return isinstance(x, list | tuple) and len(x) == 3


def is_unequal(x: Any) -> bool:
    """Whether `x` is a packed or a ragged batch."""
    is_pair = isinstance(x, list | tuple) and len(x) == 2
    return is_packed(x) or (is_pair and isinstance(x[0], tf.RaggedTensor))


def ragged_inputs(
    positions: Any, features: Any, row_splits: Any = None
) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    clouds = as_ragged("positions", positions, row_splits)
    return clouds, ragged_like("features", features, clouds)


def ragged_targets(
    clouds: tf.RaggedTensor, labels: Any, weights: Any
) -> tuple[tf.RaggedTensor, tf.RaggedTensor | None]:
    """Gives each point its label and its weight.

    Weights follow the first axis of the labels, as everywhere in Keras. So a plain tensor of
    weights has one for each point if the labels are packed, and for each cloud if they are ragged.
    """
    if weights is not None:
        if isinstance(labels, tf.RaggedTensor) and not isinstance(weights, tf.RaggedTensor):
            weights = _at_each_point(as_tensor("sample_weight", weights), clouds)
        weights = ragged_like("sample_weight", weights, clouds)
    return ragged_like("labels", labels, clouds), weights


def _at_each_point(weights: tf.Tensor, clouds: tf.RaggedTensor) -> tf.Tensor:
    demand = "with ragged labels, sample_weight must be ragged or have one weight for each cloud"
    fits = tf.size(weights) == tf.size(clouds.row_splits) - 1
    weights = tf.reshape(checked_when_run(fits, demand, weights), [-1])
    return tf.gather(weights, row_ids(clouds.values, clouds.row_splits))


class UnequalClouds(keras.Model):
    """Hands Keras ragged tensors in place of packed ones.

    Keras takes the first axis for the samples. It would cut packed arrays into batches of points,
    and weigh each batch's loss by its points, while it treats ragged ones cloud by cloud.
    """

    _labels_each_point: ClassVar[bool] = True
    jit_compile: bool

    def _by_cloud(self, x: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, Any, Any]:
        """Leaves dense batches and datasets as they are."""
        if is_unequal(x):
            x = ragged_inputs(*x)
            if self._labels_each_point and y is not None:
                y, sample_weight = ragged_targets(x[0], y, sample_weight)
        return x, y, sample_weight

    def _stop_using_xla(self) -> None:
        """XLA would compile anew for each batch, and Keras chooses it before it sees any."""
        self.supports_jit = False
        if self.jit_compile:
            self.jit_compile = False
            self.make_train_function(force=True)
            self.make_test_function(force=True)
            self.make_predict_function(force=True)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        return super().fit(**self._data_by_cloud(named_arguments(keras.Model.fit, args, kwargs)))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        given = named_arguments(keras.Model.evaluate, args, kwargs)
        return super().evaluate(**self._data_by_cloud(given))

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        logits = super().predict(self._by_cloud(x)[0], *args, **kwargs)
        return logits.values.numpy() if is_packed(x) and self._labels_each_point else logits

    def train_step(self, data: Any) -> Any:
        return super().train_step(self._batch_by_cloud(data))

    def test_step(self, data: Any) -> Any:
        return super().test_step(self._batch_by_cloud(data))

    def _batch_by_cloud(self, data: Any) -> Any:
        return self._by_cloud(*keras.utils.unpack_x_y_sample_weight(data))

    def _data_by_cloud(self, given: dict[str, Any]) -> dict[str, Any]:
        names = ("x", "y", "sample_weight")
        given |= zip(names, self._by_cloud(*map(given.get, names)), strict=True)
        if isinstance(given.get("validation_data"), list | tuple):
            given["validation_data"] = self._batch_by_cloud(given["validation_data"])
        return given


def named_arguments(method: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of a call of one of Keras's methods, all by name."""
    given = inspect.signature(method).bind(None, *args, **kwargs).arguments
    del given["self"]
    others = given.pop("kwargs", {})
    return {**given, **others}
