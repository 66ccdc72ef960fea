"""What the convolution layers share: the arguments of Keras's own, a bias and an activation."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape
from tf_flexops.layers._weighted import WeightedLayer, check_channels
from tf_flexops.ops._options import check_positive_int

_INPUTS = ("features", "positions", "neighbors")
_USUAL_K = 16  # for the default initialisers, where the lists' width is not known
# The Keras module that reads and writes each of these arguments.
_KERAS_ARGUMENTS = {
    "activation": keras.activations,
    "kernel_initializer": keras.initializers,
    "bias_initializer": keras.initializers,
    "kernel_regularizer": keras.regularizers,
    "bias_regularizer": keras.regularizers,
    "activity_regularizer": keras.regularizers,
    "kernel_constraint": keras.constraints,
    "bias_constraint": keras.constraints,
}


class FilterLayer(WeightedLayer):
    def __init__(
        self,
        filters: int,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        bias_regularizer: Any,
        activity_regularizer: Any,
        kernel_constraint: Any,
        bias_constraint: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.filters = check_positive_int("filters", filters)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def _add_bias(self) -> None:
        self.feature_bias = None
        if self.use_bias:
            self.feature_bias = self.add_weight(
                name="feature_bias",
                shape=(self.filters,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def _add_kernel(
        self, name: str, shape: Shape, default: Callable[..., tf.Tensor]
    ) -> keras.Variable:
        initializer = self.kernel_initializer
        if isinstance(initializer, keras.Initializer) and "seed" in initializer.get_config():
            # One instance repeats its numbers, which would make the bias a copy of theta[0].
            initializer = initializer.clone()
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer or (lambda shape, dtype: tf.cast(default(shape), dtype)),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )

    def _finish(self, sums: tf.Tensor) -> tf.Tensor:
        if self.feature_bias is not None:
            sums += tf.cast(self.feature_bias, self.compute_dtype)
        return self.activation(sums)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"filters": self.filters, "use_bias": self.use_bias}
        for name, module in _KERAS_ARGUMENTS.items():
            config[name] = module.serialize(getattr(self, name))
        return config


class PointFilterLayer(FilterLayer):
    """One that takes `[features, positions, neighbors]`, and perhaps `query_positions`."""

    def _unpack(self, inputs: Any) -> list[Any]:
        return self.unpack(inputs, *_INPUTS, optional="query_positions")

    def _sizes(self, input_shape: Any) -> tuple[int, int, int]:
        """The numbers of coordinates, of channels, and of neighbours to expect."""
        features, positions, neighbors, _ = self._unpack(input_shape)
        channels, dims = (
            check_channels("features", features),
            check_channels("positions", positions),
        )
        if len(neighbors) not in (2, 3):
            raise ValueError(f"neighbors must have rank 2 or 3, got shape {neighbors}")
        return dims, channels, neighbors[-1] or _USUAL_K
