"""The nearest-neighbour layer."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_number, check_positive_int
from tf_flexops.ops.search import check_radius, knn


@serializable
class KNN(FlexopsLayer):
    """Finds exact nearest neighbours, as `knn` does.

    Called on `points` or `[points, queries]`, with the keywords `row_splits` and
    `query_row_splits` for packed clouds.

    Args:
        k: the number of neighbours.
        radius: keeps only neighbours at most this far away.
        return_distances: gives `(indices, distances)` instead of indices alone.
    """

    def __init__(
        self, k: int, radius: float | None = None, return_distances: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.k = check_positive_int("k", k)
        self.radius = None if radius is None else check_number("radius", radius)
        check_radius(self.radius)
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
