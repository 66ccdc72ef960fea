"""The layer that gathers rows by index."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops.grouping import group


@serializable
class Group(FlexopsLayer):
    """Gathers rows, as `group` does. Called on `[values, indices]`.

    The values keep their type under every policy, since they may be positions.

    Args:
        fill_value: what the index -1 gives. For positions, use NaN.
    """

    def __init__(self, fill_value: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(fill_value, numbers.Real):
            raise TypeError(f"fill_value must be a number, got {fill_value!r}")
        self.fill_value: float = np.asarray(fill_value).item()

    def call(self, inputs: Any) -> tf.Tensor:
        values, indices = self.unpack(inputs, "values", "indices")
        return group(values, indices, self.fill_value)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        values, indices = self.unpack(input_shape, "values", "indices")
        return (*indices, *values[1:][-1:])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fill_value": self.fill_value}
