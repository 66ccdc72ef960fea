"""Batch normalisation that leaves padding out."""

import math
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._weighted import WeightedLayer, check_channels
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._options import check_flag, check_number
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool

# The Keras module that reads and writes each of these arguments.
_KERAS_ARGUMENTS = {
    "beta_initializer": keras.initializers,
    "gamma_initializer": keras.initializers,
    "moving_mean_initializer": keras.initializers,
    "moving_variance_initializer": keras.initializers,
    "beta_regularizer": keras.regularizers,
    "gamma_regularizer": keras.regularizers,
    "beta_constraint": keras.constraints,
    "gamma_constraint": keras.constraints,
}


class _RealRows:
    """Sums and broadcasts over the rows that are not padding.

    Our ops skip the padding without a pass of their own. Unlike TensorFlow's reductions, their
    sums also stay accurate over millions of rows, and do not depend on the number of threads.
    """

    def __init__(self, real: tf.Tensor) -> None:
        # int64 until the last, since TensorFlow shapes int32 tensors in host memory.
        ones = tf.cast(tf.reshape(real, [-1]), tf.int64)
        self.count = tf.reduce_sum(ones)
        self._own = tf.cast((tf.range(tf.size(ones, tf.int64)) + 1) * ones - 1, tf.int32)
        self._first = tf.cast(ones - 1, tf.int32)

    def keep(self, rows: tf.Tensor) -> tf.Tensor:
        return group(rows, self._own)

    def sum(self, rows: tf.Tensor) -> tf.Tensor:
        return flex_pool(rows, self._own[tf.newaxis], "sum")[0]

    def repeat(self, row: tf.Tensor) -> tf.Tensor:
        return group(row[tf.newaxis], self._first)


@serializable
class PointBatchNormalization(WeightedLayer):
    """Normalises each channel by its mean and variance over the real points of a batch.

    It computes what `keras.layers.BatchNormalization` computes for the real points alone, and has
    the same weights. Padding is any point whose position is not finite. Its features may be
    anything, even NaN: they have no effect, and their output and gradient are 0.

    In training, the layer uses the statistics of the batch and updates its moving statistics,
    unless the batch has no real point. At inference, or if `trainable` is false, it uses the moving
    statistics. Under mixed precision, it computes in float32.

    Args:
        momentum: The share of the moving statistics that a training step keeps, from 0 to 1.
        epsilon: A small number that is added to the variance, to avoid a division by 0.
        center: Whether to add a learned `beta` to the normalised features.
        scale: Whether to multiply the normalised features by a learned `gamma`.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        moving_mean_initializer: The initializer of `moving_mean`.
        moving_variance_initializer: The initializer of `moving_variance`.
        beta_regularizer: The regularizer of `beta`.
        gamma_regularizer: The regularizer of `gamma`.
        beta_constraint: The constraint on `beta`.
        gamma_constraint: The constraint on `gamma`.
        synchronized: Whether the statistics cover the real points of all the replicas of a
            `tf.distribute` strategy. By default, each replica uses its own.

    Call arguments:
        inputs: The list `[features, positions]`.
        training: Whether to use the statistics of this batch.

    Input shape:
        `features` is `[..., C]` and `positions` is `[..., D]`. The first axes are `[B, N]` for a
        dense batch, `[N]` for one cloud or for packed clouds, or `[B, None]` for ragged clouds.
        One input may be ragged and the other packed.

    Output shape:
        That of `features`. Ragged features give packed rows.

    Example:

    >>> features = np.array([[[1.0], [5.0], [900.0]]])
    >>> positions = np.array([[[0.0, 0.0], [1.0, 0.0], [np.nan, np.nan]]])
    >>> layer = fx.layers.PointBatchNormalization(epsilon=0)
    >>> layer([features, positions], training=True).numpy().round(3).tolist()
    [[[-1.0], [1.0], [0.0]]]
    """

    def __init__(
        self,
        *,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.momentum = check_number("momentum", momentum)
        if not 0 <= self.momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, got {momentum}")
        self.epsilon = check_number("epsilon", epsilon)
        if not 0 <= self.epsilon < math.inf:
            raise ValueError(f"epsilon must be finite and 0 or more, got {epsilon}")
        self.center, self.scale = check_flag("center", center), check_flag("scale", scale)
        self.synchronized = check_flag("synchronized", synchronized)
        self.beta_initializer = keras.initializers.get(beta_initializer)
        self.gamma_initializer = keras.initializers.get(gamma_initializer)
        self.moving_mean_initializer = keras.initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = keras.initializers.get(moving_variance_initializer)
        self.beta_regularizer = keras.regularizers.get(beta_regularizer)
        self.gamma_regularizer = keras.regularizers.get(gamma_regularizer)
        self.beta_constraint = keras.constraints.get(beta_constraint)
        self.gamma_constraint = keras.constraints.get(gamma_constraint)

    def build(self, input_shape: Any) -> None:
        features, _ = self.unpack(input_shape, "features", "positions")
        check_channels("features", features)

        def add(name: str, trainable: bool) -> keras.Variable:
            kinds = ("initializer", "regularizer", "constraint") if trainable else ("initializer",)
            options = {kind: getattr(self, f"{name}_{kind}") for kind in kinds}
            return self.add_weight(
                name=name, shape=(features[-1],), trainable=trainable, autocast=False, **options
            )

        self.gamma = add("gamma", True) if self.scale else None
        self.beta = add("beta", True) if self.center else None
        self.moving_mean = add("moving_mean", False)
        self.moving_variance = add("moving_variance", False)

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        features, positions = self.unpack(inputs, "features", "positions")
        features, positions = packed_values(features=features, positions=positions)
        channels = self.moving_mean.shape[0]
        if not features.shape[-1:].is_compatible_with([channels]):
            raise ValueError(f"features must have {channels} channels, got shape {features.shape}")
        demand = "positions must have a row for each row of features"
        real = _RealRows(one_for_each_row(demand, is_real(positions), features, channels=True))
        dtype = tf.float64 if self.compute_dtype == "float64" else tf.float32
        rows = tf.reshape(tf.cast(features, dtype), [-1, tf.shape(features)[-1]])
        rows = tf.ensure_shape(rows, [None, channels])

        if training and self.trainable:
            count = self._total(tf.cast(real.count, dtype))
            divisor = tf.maximum(count, 1)
            # Moments around a first estimate of the mean lose nothing to cancellation.
            origin = self._total(real.sum(tf.stop_gradient(rows))) / divisor
            rows = real.keep(tf.nn.bias_add(rows, -origin))
            sums = self._total(tf.stack([real.sum(rows), real.sum(tf.square(rows))]))
            mean, mean_square = tf.unstack(sums / divisor)
            variance = tf.nn.relu(mean_square - tf.square(mean))
            self._update(self.moving_mean, origin + mean, count)
            self._update(self.moving_variance, variance, count)
        else:
            rows = real.keep(tf.nn.bias_add(rows, -tf.cast(self.moving_mean, dtype)))
            mean, variance = 0, tf.cast(self.moving_variance, dtype)

        factor = tf.math.rsqrt(variance + self.epsilon)
        if self.gamma is not None:
            factor *= tf.cast(self.gamma, dtype)
        offset = (0 if self.beta is None else tf.cast(self.beta, dtype)) - mean * factor
        rows = tf.cast(rows * real.repeat(factor) + real.repeat(offset), self.compute_dtype)
        outputs = tf.reshape(rows, tf.shape(features))
        return tf.ensure_shape(outputs, features.shape[:-1].concatenate([channels]))

    def _total(self, value: tf.Tensor) -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        if self.synchronized and replica and replica.num_replicas_in_sync > 1:
            return replica.all_reduce("sum", value)
        return value

    def _update(self, moving: keras.Variable, value: tf.Tensor, count: tf.Tensor) -> None:
        old = tf.cast(moving, value.dtype)
        new = old * self.momentum + value * (1 - self.momentum)
        moving.assign(tf.cast(tf.where(count > 0, new, old), moving.dtype))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        features, _ = self.unpack(input_shape, "features", "positions")
        return tuple(features)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for name in ("momentum", "epsilon", "center", "scale", "synchronized"):
            config[name] = getattr(self, name)
        for name, module in _KERAS_ARGUMENTS.items():
            config[name] = module.serialize(getattr(self, name))
        return config
