"""The layer that gathers rows by index."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops.grouping import group


@serializable
class Group(FlexopsLayer):
    """Gathers the rows that indices name, such as the features of each point's neighbours.

    It works as `fx.group` does. The values keep their type under every dtype policy, since they may
    be positions.

    Args:
        fill_value: The value that the index -1 gives. Use NaN for positions, since a missing point
            would otherwise lie at the origin.

    Input shape:
        A list `[values, indices]`. `values` is `[N]` or `[N, C]`, and `indices` is `[M]`, `[M, K]`
        or a `tf.RaggedTensor` `[M, None]`. Ragged clouds `[B, None, C]` are taken as their packed
        values. In a dense batch, `values` is `[B, N, C]` and `indices` is `[B, M]` or `[B, M, K]`.

    Output shape:
        The shape of `indices`, followed by `C`. The output is ragged if `indices` is.

    Example:

    >>> values = np.array([[10.0], [20.0], [30.0]])
    >>> fx.layers.Group()([values, np.array([[2, 0], [1, -1]])]).numpy().tolist()
    [[[30.0], [10.0]], [[20.0], [0.0]]]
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
