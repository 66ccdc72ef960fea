"""The layers of 2018 as Keras 3 layers, and functions that create a layer and call it.

With `data_format="simple"`, tensors have shape `[B, C, N]`. With `"expanded"`, every input and the
output has an axis of size 1 before the last, as in `[B, C, 1, N]`.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_flexops.compat import user_ops
from tf_flexops.compat._shapes import check_shapes, swap
from tf_flexops.layers._base import FlexopsLayer, Shape
from tf_flexops.ops._options import check_choice, check_positive_int
from tf_flexops.ops._tensors import TensorLike
from tf_flexops.ops.pooling import flex_pool

__all__ = [
    "FlexConvolution",
    "FlexConvolutionTranspose",
    "FlexPooling",
    "KnnBruteforce",
    "flex_convolution",
    "flex_convolution_transpose",
    "flex_pooling",
    "knn_bruteforce",
]

_serializable = keras.saving.register_keras_serializable(package="tf_flexops.compat")
_INITIALIZERS = ("kernel_initializer", "position_bias_initializer", "features_bias_initializer")
_KERAS_INITIALIZERS = {
    tf.zeros_initializer: keras.initializers.Zeros,
    tf.ones_initializer: keras.initializers.Ones,
    tf.constant_initializer: keras.initializers.Constant,
    tf.random_normal_initializer: keras.initializers.RandomNormal,
    tf.random_uniform_initializer: keras.initializers.RandomUniform,
}


class _ChannelsFirst(FlexopsLayer):
    _inputs: ClassVar[tuple[str, ...]]

    def __init__(self, data_format: str = "simple", name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = check_choice("data_format", data_format, ("simple", "expanded"))

    def _check_format(self, name: str, shape: Any) -> None:
        expanded = self.data_format == "expanded"
        if not tf.TensorShape(shape).is_compatible_with([None, None, *[1] * expanded, None]):
            raise ValueError(
                f"{name} must have shape [B, channels, {'1, ' * expanded}N] with data_format="
                f"{self.data_format!r}, got {list(shape)}"
            )

    def _simplify(self, inputs: Any) -> list[tf.Tensor]:
        tensors = dict(zip(self._inputs, self.unpack(inputs, *self._inputs), strict=True))
        for name, tensor in tensors.items():
            self._check_format(name, tensor.shape)
            if self.data_format == "expanded":
                tensors[name] = tf.squeeze(tensor, 2)
        check_shapes(**tensors)
        return list(tensors.values())

    def _in_format(self, output: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(output, 2) if self.data_format == "expanded" else output

    def _shape_with(self, input_shape: Any, channels: int | None = None) -> Shape:
        batch, own_channels, *rest = self.unpack(input_shape, *self._inputs)[0]
        return (batch, channels or own_channels, *rest)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"data_format": self.data_format}


@_serializable
class KnnBruteforce(_ChannelsFirst):
    """Layer that finds each point's `k` nearest points, with channels first.

    Each point is its own first neighbour. The result is the `neighborhoods` input of the other
    layers in this module.

    Args:
        k: The number of neighbours, including the point itself.
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        name: The name of the layer.

    Input shape:
        Positions of shape `[B, D, N]`.

    Output shape:
        int32 indices of shape `[B, k, N]`.

    Example:

    >>> positions = np.float32([[[0, 1, 5]]])
    >>> fx.compat.layers.KnnBruteforce(2)(positions).numpy().tolist()
    [[[0, 1, 2], [1, 0, 1]]]
    """

    _inputs = ("positions",)

    def __init__(
        self, k: int, data_format: str = "simple", name: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, name, **kwargs)
        self.k = check_positive_int("k", k)

    def call(self, inputs: Any) -> tf.Tensor:
        [positions] = self._simplify(inputs)
        return self._in_format(swap(user_ops.knn_bruteforce(positions, self.k).indices))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._shape_with(input_shape, self.k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


@_serializable
class FlexPooling(_ChannelsFirst):
    """Layer that takes the maximum over each point's neighbours, with channels first.

    Args:
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        name: The name of the layer.

    Input shape:
        A list of features `[B, C, N]` and neighbourhoods `[B, K, N]`.

    Output shape:
        `[B, C, N]`.

    Example:

    >>> features, neighborhoods = np.float32([[[1, 5, 2]]]), np.int32([[[0, 1, 2], [1, 2, 0]]])
    >>> fx.compat.layers.FlexPooling()([features, neighborhoods]).numpy().tolist()
    [[[5.0, 5.0, 2.0]]]
    """

    _inputs = ("features", "neighborhoods")

    def call(self, inputs: Any) -> tf.Tensor:
        features, neighborhoods = self._simplify(inputs)
        # Not through `user_ops`, which would find the winners too.
        pooled = flex_pool(swap(self.to_compute_type(features)), swap(neighborhoods))
        return self._in_format(swap(pooled))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._shape_with(input_shape)


@_serializable
class FlexConvolution(_ChannelsFirst):
    """Flex-Convolution layer, with channels first.

    It applies `fx.compat.user_ops.flex_convolution`, adds a bias and applies an
    activation. Its weights are `position_theta` `[D, Cin, filters]`, `position_bias`
    `[Cin, filters]` and `feature_bias` `[filters, 1]`.

    Args:
        filters: The number of output channels.
        activation: The activation function, or `None` for no activation.
        kernel_initializer: The initialiser of `position_theta`. For all three initialisers, `None`
            means Glorot uniform.
        position_bias_initializer: The initialiser of `position_bias`.
        features_bias_initializer: The initialiser of `feature_bias`.
        use_feature_bias: Whether to add `feature_bias` to the output.
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        trainable: Whether training changes the weights.
        name: The name of the layer.

    Input shape:
        A list of features `[B, Cin, N]`, positions `[B, D, N]` and neighbourhoods `[B, K, N]`.

    Output shape:
        `[B, filters, N]`.

    Example:

    >>> features, positions = tf.random.normal((4, 2, 100)), tf.random.normal((4, 3, 100))
    >>> neighborhoods = fx.compat.layers.KnnBruteforce(8)(positions)
    >>> layer = fx.compat.layers.FlexConvolution(16, activation="relu")
    >>> layer([features, positions, neighborhoods]).shape
    TensorShape([4, 16, 100])
    """

    _inputs = ("features", "positions", "neighborhoods")
    _convolve: ClassVar[Callable[..., tf.Tensor]] = user_ops.flex_convolution

    def __init__(
        self,
        filters: int,
        activation: Any = None,
        kernel_initializer: Any = None,
        position_bias_initializer: Any = "zeros",
        features_bias_initializer: Any = "zeros",
        use_feature_bias: bool = True,
        data_format: str = "simple",
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, name, trainable=trainable, **kwargs)
        self.filters = check_positive_int("filters", filters)
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = _initializer(kernel_initializer)
        self.position_bias_initializer = _initializer(position_bias_initializer)
        self.features_bias_initializer = _initializer(features_bias_initializer)
        self.use_feature_bias = use_feature_bias

    def build(self, input_shape: Any) -> None:
        features, positions, _ = self.unpack(input_shape, *self._inputs)
        for name, shape in [("features", features), ("positions", positions)]:
            self._check_format(name, shape)
            if not shape[1]:
                raise ValueError(f"{name} must have a known axis 1 above 0, got {list(shape)}")
        self.position_theta = self.add_weight(
            name="position_theta",
            shape=(positions[1], features[1], self.filters),
            initializer=self.kernel_initializer,
        )
        self.position_bias = self.add_weight(
            name="position_bias",
            shape=(features[1], self.filters),
            initializer=self.position_bias_initializer,
        )
        self.feature_bias = None
        if self.use_feature_bias:
            self.feature_bias = self.add_weight(
                name="feature_bias",
                shape=(self.filters, 1),
                initializer=self.features_bias_initializer,
            )

    def call(self, inputs: Any) -> tf.Tensor:
        features, *graph = self._simplify(inputs)
        theta, bias = (
            tf.cast(weight, self.compute_dtype)
            for weight in (self.position_theta, self.position_bias)
        )
        outputs = type(self)._convolve(self.to_compute_type(features), *graph, theta, bias)
        if self.feature_bias is not None:
            outputs += tf.cast(self.feature_bias, self.compute_dtype)
        return self._in_format(self.activation(outputs))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._shape_with(input_shape, self.filters)

    def get_config(self) -> dict[str, Any]:
        own = {name: keras.initializers.serialize(getattr(self, name)) for name in _INITIALIZERS}
        own["filters"] = self.filters
        own["activation"] = keras.activations.serialize(self.activation)
        own["use_feature_bias"] = self.use_feature_bias
        return super().get_config() | own


@_serializable
class FlexConvolutionTranspose(FlexConvolution):
    """Transposed Flex-Convolution layer, with channels first.

    It applies `fx.compat.user_ops.flex_convolution_transpose`, adds a bias and applies an
    activation. Its weights are `position_theta` `[D, Cin, filters]`, `position_bias`
    `[Cin, filters]` and `feature_bias` `[filters, 1]`.

    Args:
        filters: The number of output channels.
        activation: The activation function, or `None` for no activation.
        kernel_initializer: The initialiser of `position_theta`. For all three initialisers, `None`
            means Glorot uniform.
        position_bias_initializer: The initialiser of `position_bias`.
        features_bias_initializer: The initialiser of `feature_bias`.
        use_feature_bias: Whether to add `feature_bias` to the output.
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        trainable: Whether training changes the weights.
        name: The name of the layer.

    Input shape:
        A list of features `[B, Cin, N]`, positions `[B, D, N]` and neighbourhoods `[B, K, N]`.

    Output shape:
        `[B, filters, N]`.

    Example:

    >>> features, positions = tf.random.normal((4, 2, 100)), tf.random.normal((4, 3, 100))
    >>> neighborhoods = fx.compat.layers.KnnBruteforce(8)(positions)
    >>> layer = fx.compat.layers.FlexConvolutionTranspose(16, activation="relu")
    >>> layer([features, positions, neighborhoods]).shape
    TensorShape([4, 16, 100])
    """

    _convolve = user_ops.flex_convolution_transpose


def _initializer(identifier: Any) -> Any:
    """Old scripts pass `tf.zeros_initializer()` and its kin, which Keras cannot save."""
    if type(identifier) in _KERAS_INITIALIZERS:
        config = identifier.get_config()
        if np.ndim(config.get("value")) == 0:  # Keras would broadcast what TensorFlow reshapes
            return _KERAS_INITIALIZERS[type(identifier)](**config)
    return keras.initializers.get("glorot_uniform" if identifier is None else identifier)


def knn_bruteforce(
    positions: TensorLike, k: int, data_format: str = "simple", name: str | None = None
) -> tf.Tensor:
    """Creates a `KnnBruteforce` layer and calls it.

    Args:
        positions: Positions of shape `[B, D, N]`.
        k: The number of neighbours, including the point itself.
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        name: The name of the layer.

    Returns:
        int32 indices of shape `[B, k, N]`.

    Example:

    >>> fx.compat.layers.knn_bruteforce(keras.Input((3, 100)), 8).shape
    (None, 8, 100)
    """
    return KnnBruteforce(k, data_format, name)(positions)


def flex_pooling(
    features: TensorLike,
    neighborhoods: TensorLike,
    data_format: str = "simple",
    name: str | None = None,
) -> tf.Tensor:
    """Creates a `FlexPooling` layer and calls it.

    Args:
        features: Features of shape `[B, C, N]`.
        neighborhoods: Indices of shape `[B, K, N]`.
        data_format: `"simple"`, or `"expanded"` if the inputs and the output have an axis of size 1
            before their last axis.
        name: The name of the layer.

    Returns:
        The maximum over each point's neighbours, of shape `[B, C, N]`.

    Example:

    >>> features, positions = keras.Input((16, 100)), keras.Input((3, 100))
    >>> neighborhoods = fx.compat.layers.knn_bruteforce(positions, 8)
    >>> fx.compat.layers.flex_pooling(features, neighborhoods).shape
    (None, 16, 100)
    """
    return FlexPooling(data_format, name)([features, neighborhoods])


def flex_convolution(
    features: TensorLike,
    positions: TensorLike,
    neighborhoods: TensorLike,
    filters: int,
    *args: Any,
    **kwargs: Any,
) -> tf.Tensor:
    """Creates a `FlexConvolution` layer and calls it.

    Every call creates new weights, so use this function to build a functional Keras model. Inside
    a training step, create the layer once and call that instead.

    Args:
        features: Features of shape `[B, Cin, N]`.
        positions: Positions of shape `[B, D, N]`.
        neighborhoods: Indices of shape `[B, K, N]`.
        filters: The number of output channels.
        *args: Further arguments of the layer, starting with `activation`.
        **kwargs: Keyword arguments of the layer.

    Returns:
        Features of shape `[B, filters, N]`.

    Example:

    >>> features, positions = keras.Input((2, None)), keras.Input((3, None))
    >>> neighborhoods = fx.compat.layers.knn_bruteforce(positions, 8)
    >>> fx.compat.layers.flex_convolution(features, positions, neighborhoods, 16).shape
    (None, 16, None)
    """
    return FlexConvolution(filters, *args, **kwargs)([features, positions, neighborhoods])


def flex_convolution_transpose(
    features: TensorLike,
    positions: TensorLike,
    neighborhoods: TensorLike,
    filters: int,
    *args: Any,
    **kwargs: Any,
) -> tf.Tensor:
    """Creates a `FlexConvolutionTranspose` layer and calls it.

    Every call creates new weights, so use this function to build a functional Keras model. Inside
    a training step, create the layer once and call that instead.

    Args:
        features: Features of shape `[B, Cin, N]`.
        positions: Positions of shape `[B, D, N]`.
        neighborhoods: Indices of shape `[B, K, N]`.
        filters: The number of output channels.
        *args: Further arguments of the layer, starting with `activation`.
        **kwargs: Keyword arguments of the layer.

    Returns:
        Features of shape `[B, filters, N]`.

    Example:

    >>> features, positions = keras.Input((2, None)), keras.Input((3, None))
    >>> neighborhoods = fx.compat.layers.knn_bruteforce(positions, 8)
    >>> fx.compat.layers.flex_convolution_transpose(features, positions, neighborhoods, 16).shape
    (None, 16, None)
    """
    return FlexConvolutionTranspose(filters, *args, **kwargs)([features, positions, neighborhoods])
