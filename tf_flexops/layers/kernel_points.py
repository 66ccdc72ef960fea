"""The kernel point convolution layer."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._filters import PointFilterLayer
from tf_flexops.ops._options import check_flag, check_number, check_positive_int
from tf_flexops.ops.kernel_points import kernel_point_conv

# The default extent, over the radius of one kernel point's share of the ball. For 15 points in
# three dimensions it gives the 0.48 radii of the authors' networks.
_OVERLAP = 1.2


@functools.cache
def _spread_in_ball(count: int, dims: int) -> np.ndarray:
    """Points that share the unit ball evenly, by Lloyd's method. The first stays at the centre."""
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((max(5000, 50 * count), dims))
    lengths = rng.random((len(samples), 1)) ** (1 / dims)
    samples *= lengths / np.linalg.norm(samples, axis=1, keepdims=True)
    points = np.concatenate([np.zeros((1, dims)), samples[: count - 1]])
    for _ in range(100):
        nearest = np.argmin(np.sum(points**2, 1) - 2 * samples @ points.T, 1)
        sums = np.stack([np.bincount(nearest, axis, count) for axis in samples.T], 1)
        # Each point counts itself too, so that none is without a sample.
        points[1:] = ((sums + points) / (np.bincount(nearest, minlength=count)[:, None] + 1))[1:]
    return points


def _check_length(name: str, value: Any) -> float:
    length = check_number(name, value)
    if not 0 < length < math.inf:
        raise ValueError(f"{name} must be finite and above 0, got {value}")
    return length


@serializable
class KPConv(PointFilterLayer):
    """Convolves the features of a point cloud with matrices that sit at points around each query.

    This is the rigid KPConv of Thomas et al. (2019), as in `fx.kernel_point_conv`. The layer puts
    one kernel point at the query and spreads the others evenly through a ball around it. Its
    weights are `kernel` `[num_kernel_points, Cin, filters]`, `feature_bias` `[filters]` and
    `kernel_points` `[num_kernel_points, D]`.

    Args:
        filters: The number of output channels.
        radius: The radius of that ball, in the positions' unit. Set it to the radius of the
            search, or to the usual distance of the farthest neighbour. A neighbour that is much
            farther away has no effect.
        num_kernel_points: The number of kernel points.
        extent: The distance at which a kernel point's influence ends. By default it is
            `1.2 * radius / num_kernel_points ** (1 / D)`, so that the influences overlap a little.
        learn_kernel_points: Whether training moves the kernel points too.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        normalize: Whether to divide each output row by its number of neighbours.
            Set it where that number varies, as it does after `RadiusSearch`.
        kernel_initializer: The initializer of `kernel`. The default keeps the spread of the
            activations about steady through ReLU layers, if the neighbours fill the ball.
        bias_initializer: The initializer of `feature_bias`.
        kernel_regularizer: The regularizer of `kernel`.
        bias_regularizer: The regularizer of `feature_bias`.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on `kernel`.
        bias_constraint: The constraint on `feature_bias`.

    Input shape:
        A list `[features, positions, neighbors]`, optionally with `query_positions` last. The
        shapes are those of `FlexConv`.

    Output shape:
        `[M, filters]`, or `[B, M, filters]` for a dense batch.

    Example:

    >>> positions = np.random.rand(4, 100, 3).astype("float32")
    >>> features = np.random.rand(4, 100, 8).astype("float32")
    >>> neighbors = fx.layers.KNN(16)(positions)
    >>> y = fx.layers.KPConv(32, radius=0.4, activation="relu")([features, positions, neighbors])
    >>> print(y.shape)
    (4, 100, 32)
    """

    def __init__(
        self,
        filters: int,
        radius: float = 1.0,
        num_kernel_points: int = 15,
        extent: float | None = None,
        learn_kernel_points: bool = False,
        activation: Any = None,
        use_bias: bool = True,
        normalize: bool = False,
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
        self.radius = _check_length("radius", radius)
        self.num_kernel_points = check_positive_int("num_kernel_points", num_kernel_points)
        self.extent = None if extent is None else _check_length("extent", extent)
        self.learn_kernel_points = check_flag("learn_kernel_points", learn_kernel_points)
        self.normalize = normalize

    def build(self, input_shape: Any) -> None:
        dims, channels, k = self._sizes(input_shape)
        count = self.num_kernel_points
        self._extent = self.extent or _OVERLAP * self.radius / count ** (1 / dims)

        # A kernel point's summed influence: its mean over k neighbours, and its scatter.
        mean = k * min(self._extent / self.radius, 1) ** dims / (dims + 1)
        power = max(count * (mean**2 + mean / 2), 1) / (k**2 if self.normalize else 1)
        normal = keras.initializers.RandomNormal(stddev=math.sqrt(2 / (channels * power)))
        self.kernel = self._add_kernel(
            "kernel", (count, channels, self.filters), lambda shape: normal(shape, "float32")
        )
        self._add_bias()
        self.kernel_points = self.add_weight(
            name="kernel_points",
            shape=(count, dims),
            initializer=lambda _, dtype: tf.cast(self.radius * _spread_in_ball(count, dims), dtype),
            trainable=self.learn_kernel_points,
            autocast=False,
        )

    def call(self, inputs: Any) -> tf.Tensor:
        features, positions, neighbors, query_positions = self._unpack(inputs)
        points = tf.convert_to_tensor(self.kernel_points)
        sums = kernel_point_conv(
            self.to_compute_type(features),
            positions,
            neighbors,
            # A tape watches every variable that TensorFlow takes for trainable.
            points if self.learn_kernel_points else tf.stop_gradient(points),
            tf.cast(self.kernel, self.compute_dtype),
            self._extent,
            query_positions=query_positions,
            normalize=self.normalize,
        )
        return self._finish(sums)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        _, _, neighbors, _ = self._unpack(input_shape)
        return (*neighbors[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        names = "radius", "num_kernel_points", "extent", "learn_kernel_points", "normalize"
        return super().get_config() | {name: getattr(self, name) for name in names}
