"""The layers that move between the levels of a pyramid."""

import math
import numbers
import random
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.layers._ragged import as_ragged
from tf_flexops.ops._clouds import as_points
from tf_flexops.ops._options import check_choice, check_number, check_positive_int
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops.grouping import group
from tf_flexops.ops.interpolation import knn_interpolate
from tf_flexops.ops.sampling import farthest_point_sample, inverse_density_sample, random_sample
from tf_flexops.ops.voxels import Voxels, check_voxel_size, voxel_downsample

_RANDOM_SAMPLERS = {"inverse_density": inverse_density_sample, "random": random_sample}
# 0.07 * 100 is just above 7 in floating point.
_ROUNDING = 1 - 2**-50


@serializable
class Downsample(FlexopsLayer):
    """Picks a subset of each cloud's points.

    Give either `ratio` or `num_points`. No point is picked twice, and a point whose position is not
    finite is never picked. Where a cloud runs out of points, the output is padded with NaN
    positions and the index -1. Packed and ragged clouds never grow, so one with fewer than
    `num_points` rows keeps its size. Use `Group` with the indices to pick the points' features too.

    Args:
        ratio: The share of each cloud's rows to keep, above 0 and at most 1. The count is rounded
            up, and the padding of a dense batch counts as rows.
        method: `"farthest"` spreads the points evenly, as `fx.farthest_point_sample` does.
            `"inverse_density"` draws them at random and favours sparse regions, as
            `fx.inverse_density_sample` does. `"random"` gives all points the same chance. The two
            random methods draw anew at each training step, and use a fixed seed at inference.
        seed: The seed of the random methods. By default one is drawn, and saved with the layer.
        num_points: The number of points to keep of each cloud.

    Call arguments:
        inputs: The positions.
        row_splits: The `[B + 1]` row splits of packed clouds.
        training: Whether the random methods draw anew.

    Input shape:
        `[B, N, D]` for a dense batch, `[N, D]` for one cloud or for packed clouds, or a
        `tf.RaggedTensor` `[B, None, D]`.

    Output shape:
        A tuple `(positions, indices)`. These are `[B, M, D]` and `[B, M]` for a dense batch, or
        `[M, D]` and `[M]` for one cloud, where `M` is `num_points` or `ceil(ratio * N)`.

        Packed and ragged clouds give packed ones, as a tuple `(positions, indices, row_splits)`
        with shapes `[M, D]`, `[M]` and `[B + 1]`. Here `M` counts the points kept of all clouds.

    Examples:

    >>> clouds = np.random.rand(4, 100, 3)
    >>> positions, indices = fx.layers.Downsample(0.25)(clouds)
    >>> print(positions.shape, indices.shape)
    (4, 25, 3) (4, 25)

    >>> clouds = tf.RaggedTensor.from_row_lengths(np.random.rand(105, 3), [100, 5])
    >>> positions, indices, row_splits = fx.layers.Downsample(num_points=32)(clouds)
    >>> print(positions.shape, row_splits.numpy())
    (37, 3) [ 0 32 37]
    """

    def __init__(
        self,
        ratio: float | None = None,
        method: str = "farthest",
        seed: int | None = None,
        *,
        num_points: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (ratio is None) == (num_points is None):
            given = "neither" if ratio is None else "both"
            raise TypeError(f"Downsample needs either ratio or num_points, got {given}")
        self.ratio = None if ratio is None else check_number("ratio", ratio)
        if self.ratio is not None and not 0 < self.ratio <= 1:
            hint = "; give a number of points as num_points" if self.ratio > 1 else ""
            raise ValueError(f"ratio must be above 0 and at most 1, got {ratio}{hint}")
        self.num_points = (
            None if num_points is None else check_positive_int("num_points", num_points)
        )
        self._declared_ragged: frozenset[bool] = frozenset()
        self.method = check_choice("method", method, ("farthest", *_RANDOM_SAMPLERS))
        if not isinstance(seed, numbers.Integral | None):
            raise TypeError(f"seed must be an integer or None, got {seed!r}")
        if seed is not None and not 0 <= seed < 2**31:
            raise ValueError(f"seed must be 0 or more and below 2**31, got {seed}")
        self.seed = None if seed is None else int(seed)
        if method in _RANDOM_SAMPLERS:
            # Python's generator is the one that `keras.utils.set_random_seed` seeds.
            self.seed = random.randrange(2**31) if seed is None else self.seed
            self.seed_generator = keras.random.SeedGenerator(self.seed)

    def call(
        self, inputs: Any, row_splits: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, ...]:
        [positions] = self.unpack(inputs, "positions")
        if isinstance(positions, tf.RaggedTensor):
            self._check_declared(ragged=True)
        [positions], row_splits = as_packed(row_splits, positions=positions)
        positions = as_points("positions", positions)
        if positions.shape.rank not in (None, 2, 3):
            raise ValueError(
                f"positions must have shape [N, D] or [B, N, D], got {positions.shape}"
            )
        if positions.shape.rank == 3:
            self._check_declared(ragged=False)
        if row_splits is not None:
            self.supports_jit = False  # XLA would compile anew for each value of the splits
            counts = self._counts(as_ragged("positions", positions, row_splits).row_lengths())
        else:
            counts = self._static_count(positions.shape[-2] if positions.shape.rank else None)
            counts = self._counts(tf.shape(positions)[-2]) if counts is None else counts
        if self.method == "farthest":
            indices = farthest_point_sample(positions, counts, row_splits=row_splits)
        else:
            seed = self.seed_generator.next() if training else [self.seed, -1]
            sample = _RANDOM_SAMPLERS[self.method]
            indices = sample(positions, counts, seed=seed, row_splits=row_splits)
        kept = group(positions, indices, math.nan), indices
        return kept if row_splits is None else (*kept, _row_splits(counts))

    def _counts(self, sizes: tf.Tensor) -> tf.Tensor:
        if self.ratio is None:
            return tf.minimum(sizes, self.num_points)
        scaled = tf.cast(sizes, tf.float64) * (self.ratio * _ROUNDING)
        return tf.cast(tf.math.ceil(scaled), tf.int64)

    def _static_count(self, size: int | None) -> int | None:
        if self.ratio is None:
            return self.num_points
        return None if size is None else math.ceil(size * (self.ratio * _ROUNDING))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        positions = keras.tree.flatten(args[0] if args else kwargs["inputs"])[0]
        if len(positions.shape) == 3:
            self._declared_ragged |= {getattr(positions, "ragged", False)}
        return super().compute_output_spec(*args, **kwargs)

    def _check_declared(self, ragged: bool) -> None:
        """A functional model that expects no row splits would take packed clouds for one cloud."""
        if ragged and self._declared_ragged == {False}:
            raise ValueError(
                "Downsample got ragged positions, but its model was made with dense ones. Give it "
                "a keras.Input with ragged=True, or the values and row splits from fx.layers.Pack"
            )
        if not ragged and self._declared_ragged == {True}:
            raise ValueError(
                "Downsample got a dense batch, but its model was made with ragged positions. To "
                "export that model, use fx.models.export, since Keras's export makes inputs dense"
            )

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> tuple[Shape, ...]:
        [(*batch, size, dims)] = self.unpack(inputs_shape, "positions")
        if row_splits_shape is not None:
            return (None, dims), (None,), row_splits_shape
        return (*batch, self._static_count(size), dims), (*batch, self._static_count(size))

    def get_config(self) -> dict[str, Any]:
        own = ("ratio", "method", "seed", "num_points")
        return super().get_config() | {name: getattr(self, name) for name in own}


def _row_splits(counts: tf.Tensor) -> tf.Tensor:
    if tf.__internal__.get_enclosing_xla_context() is None:
        return tf.pad(tf.cumsum(counts), [[1, 0]])
    # The next level takes its sizes from these, and XLA cannot work out a size through `cumsum`.
    earlier = tf.sequence_mask(tf.range(tf.size(counts) + 1), tf.size(counts))
    return tf.reduce_sum(tf.where(earlier, counts, 0), 1)


class _NoFeatures(keras.KerasTensor):
    """Holds the place of None, which a functional model cannot record as a layer's output."""


@serializable
class VoxelDownsample(FlexopsLayer):
    """Merges the points in each voxel of a regular grid into their mean.

    It works as `fx.voxel_downsample` does. The number of voxels depends on the points, so Keras
    runs a model that holds this layer without XLA.

    Args:
        voxel_size: The length of a voxel's edge, in the units of the points.

    Call arguments:
        inputs: `points`, or the list `[points, features]` to average features too.
        row_splits: The `[B + 1]` row splits of packed clouds.

    Input shape:
        `points` is `[P, D]` and `features` is `[P, C]`, for one cloud or for packed clouds. Either
        may be a `tf.RaggedTensor` `[B, None, ...]`. Pass a dense batch through `Pack` first.

    Output shape:
        An `fx.Voxels` tuple for `V` voxels in all. It holds the mean `points` `[V, D]`, the mean
        `features` `[V, C]` or None, the voxel of each input point as `inverse` `[P]`, and the
        voxels' `row_splits` `[B + 1]`.

    Example:

    >>> voxels = fx.layers.VoxelDownsample(1.0)(np.array([[2.5], [-0.5], [2.0]]))
    >>> voxels.points.numpy().tolist(), voxels.inverse.numpy().tolist()
    ([[2.25], [-0.5]], [0, 1, 0])
    """

    def __init__(self, voxel_size: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.voxel_size = check_number("voxel_size", voxel_size)
        check_voxel_size(self.voxel_size)
        self.supports_jit = False  # the number of voxels depends on the points

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> Voxels:
        points, features = self.unpack(inputs, "points", optional="features")
        if features is not None:
            features = self.to_compute_type(features)
        return voxel_downsample(points, self.voxel_size, features=features, row_splits=row_splits)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Voxels:
        voxels: Voxels = super().compute_output_spec(*args, **kwargs)
        return voxels._replace(features=_NoFeatures((0,))) if voxels.features is None else voxels

    def __call__(self, *args: Any, **kwargs: Any) -> Voxels:
        voxels: Voxels = super().__call__(*args, **kwargs)
        absent = isinstance(voxels.features, _NoFeatures)
        return voxels._replace(features=None) if absent else voxels

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> Voxels:
        points, features = self.unpack(inputs_shape, "points", optional="features")
        features = None if features is None else (None, features[-1])
        inverse = tuple(points[:1])
        if len(points) == 3:  # ragged clouds
            inverse, row_splits_shape = (None,), (None if points[0] is None else points[0] + 1,)
        return Voxels((None, points[-1]), features, inverse, row_splits_shape or (2,))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"voxel_size": self.voxel_size}


@serializable
class KNNInterpolate(FlexopsLayer):
    """Interpolates features onto other points, as when upsampling a cloud.

    Each query point gets the mean of the features of its `k` nearest points, weighted by the
    inverse of the squared distance, as in `fx.knn_interpolate`. The layer has no weights.

    Args:
        k: The number of neighbours to interpolate between.

    Call arguments:
        inputs: The list `[features, positions, query_positions]`.
        row_splits: The `[B + 1]` row splits of packed positions.
        query_row_splits: The `[B + 1]` row splits of packed query positions.

    Input shape:
        `features` is `[N, C]`, `positions` is `[N, D]` and `query_positions` is `[M, D]`, for one
        cloud or for packed clouds. Any of them may be a `tf.RaggedTensor` `[B, None, ...]`. In a
        dense batch, each has a first axis `B`.

    Output shape:
        `[B, M, C]` for a dense batch, and otherwise `[M, C]`. Ragged queries give packed rows.

    Example:

    >>> fine = np.random.rand(4, 100, 3).astype("float32")
    >>> coarse, features = fine[:, :25], np.ones((4, 25, 8), "float32")
    >>> print(fx.layers.KNNInterpolate()([features, coarse, fine]).shape)
    (4, 100, 8)
    """

    def __init__(self, k: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k = check_positive_int("k", k)

    def _unpack(self, inputs: Any) -> list[Any]:
        return self.unpack(inputs, "features", "positions", "query_positions")

    def call(
        self,
        inputs: Any,
        row_splits: tf.Tensor | None = None,
        query_row_splits: tf.Tensor | None = None,
    ) -> tf.Tensor:
        features, positions, queries = self._unpack(inputs)
        return knn_interpolate(
            self.to_compute_type(features),
            positions,
            queries,
            self.k,
            row_splits=row_splits,
            query_row_splits=query_row_splits,
        )

    def compute_output_shape(self, input_shape: Any) -> Shape:
        features, _, queries = self._unpack(input_shape)
        return (*queries[:-1], features[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}
