"""The pooling layers."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, count_clouds, serializable
from tf_flexops.ops._options import check_choice
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops.pooling import REDUCTIONS, flex_pool, global_pool


class _Pool(FlexopsLayer):
    def __init__(self, reduction: str = "max", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = check_choice("reduction", reduction, REDUCTIONS)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"reduction": self.reduction}


@serializable
class FlexPool(_Pool):
    """Pools the features of each point's neighbours, channel by channel.

    It works as `fx.flex_pool` does. The index -1 is skipped, and a list with no neighbours gives 0.

    Args:
        reduction: `"max"`, `"mean"` or `"sum"`.

    Input shape:
        A list `[features, neighbors]`. `features` is `[N, C]`, and `neighbors` is `[M, K]` or a
        `tf.RaggedTensor` `[M, None]`. Ragged clouds `[B, None, C]` are taken as their packed
        values. In a dense batch, `features` is `[B, N, C]` and `neighbors` is `[B, M, K]`.

    Output shape:
        `[M, C]`, or `[B, M, C]` for a dense batch.

    Example:

    >>> features = np.array([[1.0], [5.0], [3.0]])
    >>> neighbors = tf.ragged.constant([[0, 1, 2], [0, 2], []])
    >>> fx.layers.FlexPool("max")([features, neighbors]).numpy().tolist()
    [[5.0], [3.0], [0.0]]
    """

    def call(self, inputs: Any) -> tf.Tensor:
        features, neighbors = self.unpack(inputs, "features", "neighbors")
        return flex_pool(self.to_compute_type(features), neighbors, self.reduction)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        features, neighbors = self.unpack(input_shape, "features", "neighbors")
        return (*neighbors[:-1], features[-1])


@serializable
class GlobalPool(_Pool):
    """Pools the features of each cloud into one row.

    The layer takes the positions so that it can leave out padding, which is any point whose
    position is not finite. A cloud with no points gives 0.

    Args:
        reduction: `"max"`, `"mean"` or `"sum"`.

    Call arguments:
        inputs: The list `[features, positions]`.
        row_splits: The `[B + 1]` row splits of packed clouds. They are not needed if either input
            is ragged.

    Input shape:
        `features` is `[..., C]` and `positions` is `[..., D]`. The first axes are `[B, N]` for a
        dense batch, `[P]` for packed clouds, `[B, None]` for ragged clouds, or `[N]` for one cloud.
        One input may be ragged and the other packed.

    Output shape:
        `[B, C]`, or `[C]` for one cloud.

    Example:

    >>> features = np.array([[[1.0], [5.0], [9.0]]])
    >>> positions = np.array([[[0.0, 0.0], [1.0, 0.0], [np.nan, np.nan]]])
    >>> fx.layers.GlobalPool("mean")([features, positions]).numpy().tolist()
    [[3.0]]
    """

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> tf.Tensor:
        features, positions = self.unpack(inputs, "features", "positions")
        (features, positions), row_splits = as_packed(
            row_splits, features=features, positions=positions
        )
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
        features, positions = self.unpack(inputs_shape, "features", "positions")
        if row_splits_shape is None:
            return (*max(features, positions, key=len)[:-2], features[-1])
        return (count_clouds(row_splits_shape), features[-1])
