"""Neighbour lists, dense or ragged, and the one inverse that the ops on a list share."""

from collections import ChainMap
from collections.abc import Hashable, MutableMapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import no_splits
from tf_flexops.ops._gradients import Op
from tf_flexops.ops._shapes import shape_of
from tf_flexops.ops._tensors import TensorLike, as_integers, as_tensor


class Lists(NamedTuple):
    """For each row, the points that it names. Each index is an edge.

    Dense lists are `indices` `[..., M, K]`. Ragged ones are `indices` `[E]` and `splits`
    `[..., M + 1]`. Whatever belongs to each edge has the shape of `indices`.
    """

    indices: tf.Tensor
    splits: tf.Tensor | None = None

    @property
    def ragged(self) -> bool:
        return self.splits is not None

    def inputs(self, name: str = "neighbors", splits: str = "neighbor_splits") -> dict[str, Any]:
        """As keywords of an op that takes only this form of list."""
        return {name: self.indices} | ({splits: self.splits} if self.ragged else {})

    def as_inverse_inputs(self) -> dict[str, Any]:
        return self.inputs("inverse", "inverse_splits")

    def flagged_inputs(self) -> dict[str, Any]:
        """As keywords of an op that takes both forms, and tells them by an attribute."""
        splits = self.splits if self.ragged else no_splits()
        return {"neighbors": self.indices, "neighbor_splits": splits, "ragged": self.ragged}

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        """Sums the rows that each list names. Over inverse lists, this does a scatter's job."""
        return raw_ops.flexops_flex_pool(values, **self.flagged_inputs(), reduction="sum").output

    def inverse(self, points: tf.Tensor, *, by_slot: bool = False) -> "Lists":
        """For each row of `points`, the lists that name it or, by slot, the flat edges that do.

        This is for gradients, whose forward op has checked the indices. A graph with unknown sizes
        cannot tell that two arrays have equally many rows, so there the inverse that was made
        for one array is fitted to the other.
        """
        if by_slot and self.ragged:
            return Lists(self.indices).inverse(points, by_slot=True)  # slots know no rows
        rows, known = points.shape[:-1], _memory(self.indices, ("inverses", by_slot))
        if self._key(points) not in known:
            for splits, other_rows, inverse in list(known.values()):
                # By slot, only the rank of the points says whether the indices have a batch axis.
                is_unclear = by_slot and None in (rows.rank, other_rows.rank)
                if splits is self.splits and rows.is_compatible_with(other_rows) and not is_unclear:
                    return _fitted(inverse, points)
        return self.checked_inverse(points, by_slot=by_slot)

    def checked_inverse(self, points: tf.Tensor, *, by_slot: bool = False) -> "Lists":
        """An inverse that was made for these rows, and so has checked the indices against them."""
        known, key = _memory(self.indices, ("inverses", by_slot)), self._key(points)
        inverse: Lists | None = known.get(key, [None])[-1]
        if inverse is None:
            if tf.executing_eagerly():
                known.clear()  # or a loop that gives the same indices new splits would fill memory
            inputs = self.flagged_inputs() | {"by_slot": by_slot}
            inverse = Lists(*raw_ops.flexops_invert_neighbors(_only_rows(points), **inputs))
            known[key] = self.splits, points.shape[:-1], inverse
        return inverse

    def _key(self, points: tf.Tensor) -> Hashable:
        rows = points.shape[:-1]
        return id(self.splits), tuple(rows) if rows.is_fully_defined() else points.ref()


tf.no_gradient("Flexops>InvertNeighbors")


def as_lists(name: str, value: TensorLike, points_name: str, points: tf.Tensor) -> Lists:
    """Converts indices into `points`, which may be a RaggedTensor `[M, None]`."""
    if not isinstance(value, tf.RaggedTensor):
        return Lists(_as_same_integers(name, value, tf.int32))
    if value.ragged_rank != 1 or value.shape.rank not in (None, 2):
        raise ValueError(
            f"ragged {name} must have shape [M, None], one list for each row, got {value.shape}. "
            "Indices count through the whole batch, so search after batching the clouds."
        )
    if points.shape.rank == 3:
        raise ValueError(
            f"ragged {name} index one cloud or packed clouds, so {points_name} must have no "
            f"batch axis, got shape {points.shape.as_list()}"
        )
    return Lists(
        _as_same_integers(name, value.values, tf.int32),
        _as_same_integers(name, value.row_splits, tf.int64),
    )


def lists_of(op: Op) -> Lists:
    """The `neighbors` of an op that takes only one form of list."""
    return Lists(op.inputs.neighbors, getattr(op.inputs, "neighbor_splits", None))


def flagged_lists_of(op: Op) -> Lists:
    """The `neighbors` of an op that takes both forms."""
    return lists_of(op) if op.attribute("ragged") else Lists(op.inputs.neighbors)


def inverse_of(op: Op) -> Lists:
    """The inverse that an op was given."""
    return Lists(op.inputs.inverse, op.inputs.inverse_splits)


def own_lists(mask: tf.Tensor) -> tf.Tensor:
    """Lists `[..., M, 1]` in which each row names itself, or nothing where `mask` is false."""
    rows = tf.expand_dims(tf.range(shape_of(mask)[-2], dtype=tf.int64), 1)
    return tf.cast(tf.where(mask, rows, -1), tf.int32)


def _as_same_integers(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Gives one tensor for every conversion of `value`, so that its inverse is found again."""
    tensor = as_tensor(name, value, tf.int64)
    if tensor.dtype == dtype:
        return tensor
    known = _memory(tensor, "conversions")
    if dtype not in known:
        known[dtype] = as_integers(name, tensor, dtype)
    return known[dtype]


def _memory(tensor: tf.Tensor, topic: Hashable) -> MutableMapping[Hashable, Any]:
    """What has been computed from a tensor and can be used here. It lives as long as the tensor."""
    if tf.executing_eagerly():
        return _memory_in(None, tensor, topic)  # threads share it, and a ChainMap is not atomic
    if not tf.inside_function():
        return {}  # TensorFlow 1's control flow puts all branches into one graph
    tensor = tf.convert_to_tensor(tensor)  # an eager tensor must not keep a graph alive
    graphs = tf.compat.v1.get_default_graph(), tensor.graph
    return ChainMap(*(_memory_in(graph, tensor, topic) for graph in graphs))


def _memory_in(graph: tf.Graph | None, tensor: tf.Tensor, topic: Hashable) -> dict[Hashable, Any]:
    return vars(tensor).setdefault("_flexops_memory", {}).setdefault((graph, topic), {})


def _only_rows(points: tf.Tensor) -> tf.Tensor:
    """The op reads only the number of rows. Given a constant, a graph merges its equal calls."""
    rows = points.shape[:-1]
    return tf.zeros([*rows, 0]) if rows.is_fully_defined() and rows.rank in (1, 2) else points


def _fitted(inverse: Lists, points: tf.Tensor) -> Lists:
    """Drops or appends lists. They are empty, since the indices are valid in both arrays."""
    last = tf.shape(inverse.splits, tf.int64)[-1] - 1
    kept = tf.minimum(tf.range(tf.shape(points, tf.int64)[-2] + 1), last)
    return Lists(inverse.indices, tf.gather(inverse.splits, kept, axis=-1))
