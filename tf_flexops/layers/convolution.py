"""The Flex-Convolution layers."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._filters import PointFilterLayer
from tf_flexops.layers._fusing import can_fuse, fused_name
from tf_flexops.ops._fused import DenseLayers, fused_flex_conv
from tf_flexops.ops._options import check_finite
from tf_flexops.ops.convolution import Convolution, as_convolution, flex_conv, flex_conv_transpose

_RELU_GAIN = math.sqrt(2)  # ReLU halves the mean square
# Measured: over 20 ReLU layers, these centre the spread between that of white noise, which
# averaging shrinks, and that of positive features, which it does not.
_IDENTITY_WEIGHT, _MIXING_WEIGHT = 1.03, 0.3


def _steady_filter(channels: int, filters: int) -> tf.Tensor:
    """A random matrix that keeps the spread of activations through a ReLU."""
    # float32, since the orthogonal initialiser has no 16-bit kernel.
    mixing = keras.initializers.Orthogonal()((channels, filters), "float32")
    if channels != filters:
        return _RELU_GAIN * math.sqrt(max(1, filters / channels)) * mixing
    # Averaging makes all points alike, so ReLU drops the same channels everywhere. With a purely
    # random matrix, the spread then drifts by chance, tenfold in a deep and narrow stack.
    return _IDENTITY_WEIGHT * tf.eye(channels) + _MIXING_WEIGHT * mixing


class _Convolution(PointFilterLayer):
    _convolve: ClassVar[Callable[..., tf.Tensor]]

    def __init__(
        self,
        filters: int,
        activation: Any = None,
        use_bias: bool = True,
        normalize: bool = False,
        offset_scale: float = 1.0,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.normalize = normalize
        self.offset_scale = check_finite("offset_scale", offset_scale)

    def build(self, input_shape: Any) -> None:
        dims, channels, k = self._sizes(input_shape)

        # Neighbours' features soon correlate, so a sum grows as K does, not as its root.
        terms = 1 if self.normalize else k
        stddev = _RELU_GAIN / math.sqrt(dims * channels) / 2
        self.position_theta = self._add_kernel(
            "position_theta",
            (dims, channels, self.filters),
            lambda shape: keras.initializers.RandomNormal(stddev=stddev / terms)(shape, "float32"),
        )
        self.position_bias = self._add_kernel(
            "position_bias", (channels, self.filters), lambda shape: _steady_filter(*shape) / terms
        )
        self._add_bias()

    def _arguments(self, inputs: Any) -> dict[str, Any]:
        """Those of `flex_conv` and of its transpose."""
        features, positions, neighbors, query_positions = self._unpack(inputs)
        # Scaling theta scales the offsets without rounding any position.
        theta = tf.convert_to_tensor(self.position_theta) * self.offset_scale
        return {
            "features": self.to_compute_type(features),
            "positions": positions,
            "neighbors": neighbors,
            "theta": tf.cast(theta, self.compute_dtype),
            "bias": tf.cast(self.position_bias, self.compute_dtype),
            "query_positions": query_positions,
            "normalize": self.normalize,
        }

    def call(self, inputs: Any) -> tf.Tensor:
        return self._finish(type(self)._convolve(**self._arguments(inputs)))

    def get_config(self) -> dict[str, Any]:
        own = {"normalize": self.normalize, "offset_scale": self.offset_scale}
        return super().get_config() | own


@serializable
class FlexConv(_Convolution):
    """Convolves the features of a point cloud over each point's neighbours.

    Each output row is a sum over one list of neighbours. A neighbour's features are multiplied by
    a matrix that depends on its offset from the query point, as in `fx.flex_conv`. The layer learns
    `position_theta` `[D, Cin, filters]`, which says how that matrix changes with the offset,
    `position_bias` `[Cin, filters]`, which is the matrix at offset 0, and `feature_bias`
    `[filters]`.

    By default the query points are the input points. Give `query_positions` to get features at
    other points, such as those of a coarser cloud.

    Args:
        filters: The number of output channels.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        normalize: Whether to divide each output row by the number of terms in its sum.
            Set it where that number varies, as it does after `RadiusSearch`.
        offset_scale: A factor for the offsets. Set it to about 1 divided by the distance between
            neighbours, so that the scaled offsets are near 1.
        kernel_initializer: The initializer of `position_theta` and `position_bias`. The default
            keeps the spread of the activations steady through a deep stack of ReLU layers.
        bias_initializer: The initializer of `feature_bias`.
        kernel_regularizer: The regularizer of `position_theta` and `position_bias`.
        bias_regularizer: The regularizer of `feature_bias`.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on `position_theta` and `position_bias`.
        bias_constraint: The constraint on `feature_bias`.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last.

        - `features` is `[N, Cin]` and `positions` is `[N, D]`, for one cloud or for packed clouds.
          Ragged clouds `[B, None, ...]` are taken as their packed values.
        - `neighbors` holds indices into the `N` points. It is `[M, K]`, where -1 means no
          neighbour, or a `tf.RaggedTensor` `[M, None]`.
        - `query_positions` is `[M, D]`. Without it, `M` is `N`.

        In a dense batch, each of these has a first axis `B`, and `neighbors` cannot be ragged.

    Output shape:
        `[M, filters]`, or `[B, M, filters]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> features = np.random.rand(4, 100, 8).astype("float32")
    >>> neighbors = fx.layers.KNN(16)(positions)
    >>> y = fx.layers.FlexConv(32, activation="relu")([features, positions, neighbors])
    >>> print(y.shape)
    (4, 100, 32)
    """

    _convolve = flex_conv

    def call(self, inputs: Any) -> tf.Tensor:
        activation = fused_name(self.activation)
        if not can_fuse(self) or not (self.use_bias or activation in ("relu", "relu6")):
            return super().call(inputs)
        bias = self.feature_bias if self.use_bias else tf.zeros([self.filters])
        layers = DenseLayers([], tf.convert_to_tensor(bias), activation or "linear")
        outputs = fused_flex_conv(self._convolution(inputs), layers)
        return outputs if activation else self.activation(outputs)

    def _convolution(self, inputs: Any) -> Convolution:
        return as_convolution(**self._arguments(inputs))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        _, _, neighbors, _ = self._unpack(input_shape)
        return (*neighbors[:-1], self.filters)


@serializable
class FlexConvTranspose(_Convolution):
    """Spreads the features of each query point over its neighbours.

    This is the transpose of `FlexConv`, as in `fx.flex_conv_transpose`, and it has the same
    weights. `FlexConv` gathers features from the points of a neighbour list, while this layer adds
    features to them. A point that no list names gets only the bias. To upsample a cloud, prefer
    `KNNInterpolate`, or `FlexConv` with the fine points as its queries, since these reach every
    point.

    Args:
        filters: The number of output channels.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        normalize: Whether to divide each output row by the number of terms in its sum.
            Set it where that number varies, as it does after `RadiusSearch`.
        offset_scale: A factor for the offsets. Set it to about 1 divided by the distance between
            neighbours, so that the scaled offsets are near 1.
        kernel_initializer: The initializer of `position_theta` and `position_bias`. The default
            keeps the spread of the activations steady through a deep stack of ReLU layers.
        bias_initializer: The initializer of `feature_bias`.
        kernel_regularizer: The regularizer of `position_theta` and `position_bias`.
        bias_regularizer: The regularizer of `feature_bias`.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on `position_theta` and `position_bias`.
        bias_constraint: The constraint on `feature_bias`.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last. The
        shapes are those of `FlexConv`, except that `features` is `[M, Cin]`, or `[B, M, Cin]` in a
        dense batch. It has one row for each neighbour list.

    Output shape:
        `[N, filters]`, or `[B, N, filters]` for a dense batch. It has one row for each of
        `positions`.

    Example:

    >>> fine = np.random.rand(4, 100, 3).astype("float32")
    >>> coarse, features = fine[:, :25], np.ones((4, 25, 8), "float32")
    >>> neighbors = fx.layers.KNN(16)([fine, coarse])
    >>> y = fx.layers.FlexConvTranspose(32)([features, fine, neighbors, coarse])
    >>> print(y.shape)
    (4, 100, 32)
    """

    _convolve = flex_conv_transpose

    def compute_output_shape(self, input_shape: Any) -> Shape:
        _, positions, neighbors, _ = self._unpack(input_shape)
        if len(positions) > len(neighbors):  # ragged clouds
            return (None, self.filters)
        return (*positions[:-1], self.filters)
