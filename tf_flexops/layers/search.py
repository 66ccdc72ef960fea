"""The layers that search for neighbours."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_number, check_positive_int
from tf_flexops.ops.radius import radius_search
from tf_flexops.ops.search import check_radius, knn


@serializable
class KNN(FlexopsLayer):
    """Finds the `k` nearest neighbours of each point, exactly.

    It works as `fx.knn` does. Neighbours come nearest first, and without queries each point is its
    own first neighbour. Where there are fewer than `k`, the rest have index -1 and distance
    infinity. A point whose position is not finite is no neighbour and has none.

    Args:
        k: The number of neighbours.
        radius: If given, only neighbours at most this far away are kept.
        return_distances: Whether to return the distances as well as the indices.

    Call arguments:
        inputs: `points`, or the list `[points, queries]` to find the neighbours of other points.
        row_splits: The `[B + 1]` row splits of packed points.
        query_row_splits: The `[B + 1]` row splits of packed queries.

    Input shape:
        `points` is `[B, N, D]` for a dense batch, `[N, D]` for one cloud or for packed clouds, or a
        `tf.RaggedTensor` `[B, None, D]`. `queries` is the same with `M` in place of `N`.

    Output shape:
        int32 indices `[B, M, k]` for a dense batch, and otherwise `[M, k]`. Without queries, `M` is
        `N`. For ragged clouds, the rows and the indices count through the packed values. With
        `return_distances=True`, the output is a tuple `(indices, distances)` of two such tensors.

    Example:

    >>> points = np.array([[0.0, 0.0], [3.0, 4.0], [3.0, 5.0]])
    >>> fx.layers.KNN(2)(points).numpy().tolist()
    [[0, 1], [1, 2], [2, 1]]
    """

    def __init__(
        self, k: int, radius: float | None = None, return_distances: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.k = check_positive_int("k", k)
        self.radius = _as_radius(radius)
        self.return_distances = return_distances

    def call(
        self,
        inputs: Any,
        row_splits: tf.Tensor | None = None,
        query_row_splits: tf.Tensor | None = None,
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        points, queries = self.unpack(inputs, "points", optional="queries")
        indices, distances = knn(
            points,
            self.k,
            queries,
            radius=self.radius,
            row_splits=row_splits,
            query_row_splits=query_row_splits,
        )
        return (indices, distances) if self.return_distances else indices

    def compute_output_shape(self, input_shape: Any) -> Shape | tuple[Shape, Shape]:
        points, queries = self.unpack(input_shape, "points", optional="queries")
        shape = (*(queries or points)[:-1], self.k)
        return (shape, shape) if self.return_distances else shape

    def get_config(self) -> dict[str, Any]:
        own = {"k": self.k, "radius": self.radius, "return_distances": self.return_distances}
        return super().get_config() | own


@serializable
class RadiusSearch(FlexopsLayer):
    """Finds all neighbours within a distance of each point, however many there are.

    It works as `fx.radius_search` does. Neighbours come nearest first, and without queries each
    point is its own first neighbour. `FlexConv`, `FlexConvTranspose`, `FlexPool` and `Group` take
    the ragged lists that it gives. Their length depends on the points, so Keras runs a model that
    holds this layer without XLA.

    Args:
        radius: The largest distance of a neighbour. With None, each call must give the radius.
        return_distances: Whether to return the distances as well as the indices.

    Call arguments:
        inputs: `points`, or the list `[points, queries]` to find the neighbours of other points.
        row_splits: The `[B + 1]` row splits of packed points.
        query_row_splits: The `[B + 1]` row splits of packed queries.
        radius: For a layer made with `radius=None`, a scalar or one radius for each query. That is
            `[M]`, or a `tf.RaggedTensor` `[B, None]` for ragged clouds.

    Input shape:
        `points` is `[N, D]` for one cloud or for packed clouds, or a `tf.RaggedTensor`
        `[B, None, D]`. `queries` is the same with `M` in place of `N`. Pass a dense batch through
        `Pack` first.

    Output shape:
        A `tf.RaggedTensor` `[M, None]` of int32 indices. Without queries, `M` is `N`. For ragged
        clouds, the rows and the indices count through the packed values. With
        `return_distances=True`, the output is a tuple `(indices, distances)` of two such tensors.

    Example:

    >>> points = np.array([[0.0, 0.0], [1.0, 0.0], [3.0, 0.0]])
    >>> fx.layers.RadiusSearch(1.5)(points).to_list()
    [[0, 1], [1, 0], [2]]
    >>> fx.layers.RadiusSearch(None)(points, radius=np.array([0.5, 2.0, 2.0])).to_list()
    [[0], [1, 0, 2], [2, 1]]
    """

    def __init__(self, radius: float | None, return_distances: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.radius = _as_radius(radius)
        self.return_distances = return_distances
        self.supports_jit = False  # the number of neighbours depends on the points

    def call(
        self,
        inputs: Any,
        row_splits: tf.Tensor | None = None,
        query_row_splits: tf.Tensor | None = None,
        radius: tf.Tensor | None = None,
    ) -> tf.RaggedTensor | tuple[tf.RaggedTensor, tf.RaggedTensor]:
        points, queries = self.unpack(inputs, "points", optional="queries")
        if (radius is None) == (self.radius is None):
            given = "neither" if radius is None else "both"
            raise ValueError(
                f"RadiusSearch needs a radius in either its constructor or its call, got {given}"
            )
        splits = {"row_splits": row_splits, "query_row_splits": query_row_splits}
        found = radius_search(points, self.radius if radius is None else radius, queries, **splits)
        return tuple(found) if self.return_distances else found.indices

    def compute_output_shape(self, input_shape: Any) -> Shape | tuple[Shape, Shape]:
        points, queries = self.unpack(input_shape, "points", optional="queries")
        rows, *inner = queries or points
        shape = (rows if len(inner) == 1 else None, None)
        return (shape, shape) if self.return_distances else shape

    def get_config(self) -> dict[str, Any]:
        own = {"radius": self.radius, "return_distances": self.return_distances}
        return super().get_config() | own


def _as_radius(radius: Any) -> float | None:
    number = None if radius is None else check_number("radius", radius)
    check_radius(number)
    return number
