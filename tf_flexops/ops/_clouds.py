"""Converts the positions of clouds, and the row splits of packed ones."""

import inspect
import itertools
import traceback
import warnings
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import check_shapes
from tf_flexops.ops._tensors import TensorLike, as_floats, as_integers


def as_positions(**arguments: TensorLike | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts a cloud and its queries, which default to the cloud itself."""
    (name, cloud), (query_name, queries) = arguments.items()
    tensors = as_floats(**{name: cloud} | ({} if queries is None else {query_name: queries}))
    tensors = _widened(name, tensors)
    return tensors[0], tensors[-1]


def as_points(name: str, value: TensorLike) -> tf.Tensor:
    """Converts one cloud's positions."""
    return _widened(name, as_floats(**{name: value}))[0]


def _widened(name: str, positions: list[tf.Tensor]) -> list[tf.Tensor]:
    if positions[0].dtype.size > 2:
        return positions
    warnings.warn(
        f"{name} are {positions[0].dtype.name}, so their precision is already lost; they are "
        "widened to float32. Under mixed precision, give a subclassed Keras model or layer "
        "autocast=False.",
        stacklevel=_caller_level(),
    )
    return [tf.cast(tensor, tf.float32) for tensor in positions]


def _caller_level() -> int:
    """The `stacklevel` of the code that called into the ops, however deep they have gone."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = itertools.takewhile(
        lambda frame: frame.f_globals.get("__package__") == __package__, frames
    )
    return len(list(inside))


def is_real(rows: tf.Tensor) -> tf.Tensor:
    """Whether each point is finite, with a last axis of length 1."""
    return tf.reduce_all(tf.math.is_finite(rows), -1, keepdims=True)


def no_splits() -> tf.Tensor:
    """Stands in for splits that an op does not read."""
    return tf.constant(np.empty(0, np.int64))


def as_splits(name: str, value: TensorLike | None) -> tf.Tensor:
    return no_splits() if value is None else as_integers(name, value, tf.int64)


class CloudPair(NamedTuple):
    """The clouds of a search, with what the caller calls each of these four arguments."""

    points: tf.Tensor
    queries: tf.Tensor
    row_splits: tf.Tensor | None
    query_row_splits: tf.Tensor | None
    names: tuple[str, ...]

    def check(self) -> None:
        """For a function that calls its arguments otherwise than the search op's errors do."""
        points, queries, splits, query_splits = self.names
        batched = self.row_splits is None and self.points.shape.rank == 3
        if self.row_splits is None and self.points.shape.rank not in (None, 2, 3):
            sizes = self.points.shape.as_list()
            raise ValueError(f"{points} must have shape [N, D] or [B, N, D], got {sizes}")
        batch = "B " if batched else ""
        shapes = {}
        if self.row_splits is not None or self.points.shape.rank is not None:
            shapes[points] = self.points.shape, f"{batch}N D"
            shapes[queries] = self.queries.shape, f"{batch}M D"
        if self.row_splits is None or self.query_row_splits is None:
            return check_shapes(shapes)
        shapes[splits] = self.row_splits.shape, "B+1"
        shapes[query_splits] = self.query_row_splits.shape, "B+1"
        check_shapes(shapes)
        _check_known_splits(splits, self.row_splits, self.points)
        _check_known_splits(query_splits, self.query_row_splits, self.queries)


def as_cloud_pair(**arguments: TensorLike | None) -> CloudPair:
    """Converts points, queries, and the row splits of each, which are given in this order.

    Either cloud may be ragged instead. Without queries, the points stand in for them.
    """
    names = tuple(arguments)
    points, queries, splits, query_splits = arguments.values()
    points_name, queries_name, splits_name, query_splits_name = names
    [points], splits = as_packed(splits, splits_name, **{points_name: points})
    [queries], query_splits = as_packed(query_splits, query_splits_name, **{queries_name: queries})
    if queries is None and query_splits is not None:
        raise ValueError(f"{query_splits_name} needs {queries_name}, got none")
    if queries is not None and (splits is None) != (query_splits is None):
        given = splits_name if query_splits is None else query_splits_name
        raise ValueError(
            f"packed clouds need {splits_name} and {query_splits_name}, got only {given}. "
            "A RaggedTensor brings its own."
        )
    points, queries = as_positions(**{points_name: points, queries_name: queries})
    if splits is not None and query_splits is not None:
        sizes = [part.shape[0] for part in (splits, query_splits) if part.shape.rank == 1]
        if len(sizes) == 2 and all(sizes) and sizes[0] != sizes[1]:
            raise ValueError(
                f"{queries_name} must hold as many clouds as {points_name}: {query_splits_name} "
                f"must have shape [B+1] with B = {sizes[0] - 1}, got [{sizes[1]}]"
            )
    return CloudPair(points, queries, splits, query_splits, names)


def _check_known_splits(name: str, row_splits: tf.Tensor, points: tf.Tensor) -> None:
    splits = tf.get_static_value(row_splits)
    if splits is None:
        return
    total = tf.compat.dimension_value(tf.compat.dimension_at_index(points.shape, 0))
    if splits.size == 0:
        raise ValueError(f"{name} must have shape [B+1] with B >= 0, got [0]")
    if splits[0] != 0:
        fault = f"start at 0, got {splits[0]}"
    elif (falls := np.flatnonzero(splits[1:] < splits[:-1])).size:
        fault = f"not fall, got {splits[falls[0] + 1]} after {splits[falls[0]]}"
    elif total not in (None, splits[-1]):
        fault = f"end at the number of points, {total}, got {splits[-1]}"
    else:
        return
    raise tf.errors.InvalidArgumentError(None, None, f"{name} must {fault}")
