"""The pooling layers."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_choice
from tf_flexops.ops.pooling import REDUCTIONS, flex_pool, global_pool


class _Pool(FlexopsLayer):
    def __init__(self, reduction: str = "max", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = check_choice("reduction", reduction, REDUCTIONS)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"reduction": self.reduction}


@serializable
class FlexPool(_Pool):
    """Reduces each row's neighbours, as `flex_pool` does. Called on `[features, neighbors]`.

    Args:
        reduction: "max", "mean" or "sum".
    """

    def call(self, inputs: Any) -> tf.Tensor:
        features, neighbors = self.unpack(inputs, "features", "neighbors")
        return flex_pool(self.to_compute_type(features), neighbors, self.reduction)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        features, neighbors = self.unpack(input_shape, "features", "neighbors")
        return (*neighbors[:-1], features[-1])


@serializable
class GlobalPool(_Pool):
    """Reduces each cloud to one row, over the points whose position is finite.

    Called on `[features, positions]`, with the keyword `row_splits` for packed clouds.

    Args:
        reduction: "max", "mean" or "sum".
    """

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> tf.Tensor:
        features, positions = self.unpack(inputs, "features", "positions")
        if not positions.shape[:-1].is_compatible_with(features.shape[:-1]):
            raise ValueError(
                f"positions must have a row for each row of features, whose shape is "
                f"{features.shape}, got {positions.shape}"
            )
        real = tf.reduce_all(tf.math.is_finite(positions), axis=-1)
        return global_pool(
            self.to_compute_type(features), self.reduction, mask=real, row_splits=row_splits
        )

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> Shape:
        features, _ = self.unpack(inputs_shape, "features", "positions")
        if row_splits_shape is None:
            return (*features[:-2], features[-1])
        splits = row_splits_shape[0]
        return (None if splits is None else splits - 1, features[-1])
