"""The layers that move between the levels of a pyramid."""

import math
import numbers
import random
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._clouds import as_points, as_splits
from tf_flexops.ops._options import check_choice, check_number, check_positive_int
from tf_flexops.ops.grouping import group
from tf_flexops.ops.interpolation import knn_interpolate
from tf_flexops.ops.packing import check_row_splits
from tf_flexops.ops.sampling import farthest_point_sample, inverse_density_sample, random_sample
from tf_flexops.ops.voxels import Voxels, check_voxel_size, voxel_downsample

_RANDOM_SAMPLERS = {"inverse_density": inverse_density_sample, "random": random_sample}
# 0.07 * 100 is just above 7 in floating point.
_ROUNDING = 1 - 2**-50


@serializable
class Downsample(FlexopsLayer):
    """Keeps ceil(ratio · N) points of each cloud.

    Called on `positions`, it gives `(positions, indices)`, padded with NaN and -1 where a cloud
    runs out of real points. With the keyword `row_splits`, the new row splits come third.

    Args:
        ratio: above 0 and at most 1.
        method: "farthest", "inverse_density" or "random". The last two draw afresh in training,
            and are fixed at inference.
        seed: for those two. By default one is drawn, and saved with the layer.
    """

    def __init__(
        self, ratio: float, method: str = "farthest", seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.ratio = check_number("ratio", ratio)
        if not 0 < self.ratio <= 1:
            raise ValueError(f"ratio must be above 0 and at most 1, got {ratio}")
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
        positions = as_points("positions", positions)
        if positions.shape.rank not in (None, 2, 3):
            raise ValueError(
                f"positions must have shape [N, D] or [B, N, D], got {positions.shape}"
            )
        if row_splits is not None:
            self.supports_jit = False  # XLA would compile anew for each value of the splits
            row_splits = as_splits("row_splits", row_splits)
            checked = check_row_splits("positions", positions, row_splits)
            # Keras may have chosen XLA before this first call, and XLA cannot take sizes from
            # the result of one of our ops.
            with tf.control_dependencies([checked]):
                counts = self._counts(row_splits[1:] - row_splits[:-1])
        elif positions.shape.rank and positions.shape[-2] is not None:
            counts = self._static_count(positions.shape[-2])
        else:
            counts = self._counts(tf.shape(positions)[-2])
        if self.method == "farthest":
            indices = farthest_point_sample(positions, counts, row_splits=row_splits)
        else:
            seed = self.seed_generator.next() if training else [self.seed, -1]
            sample = _RANDOM_SAMPLERS[self.method]
            indices = sample(positions, counts, seed=seed, row_splits=row_splits)
        kept = group(positions, indices, math.nan), indices
        return kept if row_splits is None else (*kept, tf.pad(tf.cumsum(counts), [[1, 0]]))

    def _counts(self, sizes: tf.Tensor) -> tf.Tensor:
        scaled = tf.cast(sizes, tf.float64) * (self.ratio * _ROUNDING)
        return tf.cast(tf.math.ceil(scaled), tf.int64)

    def _static_count(self, size: int | None) -> int | None:
        return None if size is None else math.ceil(size * (self.ratio * _ROUNDING))

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> tuple[Shape, ...]:
        [(*batch, size, dims)] = self.unpack(inputs_shape, "positions")
        if row_splits_shape is not None:
            return (None, dims), (None,), row_splits_shape
        return (*batch, self._static_count(size), dims), (*batch, self._static_count(size))

    def get_config(self) -> dict[str, Any]:
        own = {"ratio": self.ratio, "method": self.method, "seed": self.seed}
        return super().get_config() | own


class _NoFeatures(keras.KerasTensor):
    """Holds the place of None, which a functional model cannot record as a layer's output."""


@serializable
class VoxelDownsample(FlexopsLayer):
    """Merges the points in each voxel, as `voxel_downsample` does, and gives its `Voxels`.

    Called on `points` or `[points, features]`, both of rank 2, with the keyword `row_splits` for
    packed clouds.

    Args:
        voxel_size: the edge of a voxel.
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
        return Voxels((None, points[-1]), features, tuple(points[:1]), row_splits_shape or (2,))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"voxel_size": self.voxel_size}


@serializable
class KNNInterpolate(FlexopsLayer):
    """Carries features onto other points, as `knn_interpolate` does.

    Called on `[features, positions, query_positions]`, with the keywords `row_splits` and
    `query_row_splits` for packed clouds.

    Args:
        k: the number of neighbours.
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
