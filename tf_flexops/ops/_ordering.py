"""Ordering a cloud so that points near in space are near in memory."""

from typing import NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_splits


class Ordering(NamedTuple):
    """`group(rows, order)` sorts a cloud's rows, and `group(rows, ranks)` puts them back."""

    order: tf.Tensor
    ranks: tf.Tensor


def spatial_order(positions: tf.Tensor, row_splits: tf.Tensor | None = None) -> Ordering:
    """Puts each cloud of `[..., N, 3]` points in Morton order, with those not finite last."""
    splits, packed = as_splits("row_splits", row_splits), row_splits is not None
    return Ordering(*raw_ops.flexops_spatial_order(positions, splits, packed=packed))


tf.no_gradient("Flexops>SpatialOrder")
