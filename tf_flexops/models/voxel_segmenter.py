"""A network that labels every point, on a pyramid of voxels."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.models._blocks import Block, Residual, activate
from tf_flexops.models._class_weights import PointWeighting
from tf_flexops.models._network import PointModel
from tf_flexops.models._voxel_pyramid import build_levels, offsets_in_voxels
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._options import check_number
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool
from tf_flexops.ops.voxels import merge_voxels


class Descent(Block):
    """Maps the mean features of a scale's voxels to that scale's own."""

    def __init__(self, width: int, is_finest: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.entry = self._dense(width)
        self.shapes = self._dense(width, use_bias=False)
        # The finest scale has most of the voxels, so it gets the least work.
        self.peaks = None if is_finest else self._dense(width, use_bias=False)
        self.residual = Residual(width, 0, dtype=self.dtype_policy)

    def call(self, inputs: Any) -> tf.Tensor:
        features, shapes, positions, neighbors = inputs
        mixed = self.entry(features) + self.shapes(shapes)
        if self.peaks is not None:
            mixed += self.peaks(flex_pool(features, neighbors) - features)
        return self.residual([activate(mixed), positions, neighbors])


class Ascent(Block):
    """Adds to each voxel's features those of the coarser voxel that it lies in."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.context = self._dense(
            width, kernel_initializer=keras.initializers.VarianceScaling(0.3)
        )
        self.residual = Residual(width, 0, dtype=self.dtype_policy)

    def call(self, inputs: Any) -> tf.Tensor:
        coarse, parents, features, positions, neighbors = inputs
        features += group(self.context(coarse), parents)
        return self.residual([features, positions, neighbors])


@serializable
class VoxelSegmenter(PointModel, PointWeighting):
    """An encoder-decoder for scans of any density, which gives logits `[B, N, num_classes]`.

    Called on `[positions [B, N, 3], features [B, N, C]]`, with z up. It treats padding and the
    label -1 as `FlexSegmenter` does. The convolutions run on the means of voxels, so a dense scan
    costs little more than a thinned one, and a last layer tells apart the points of one voxel.

    Args:
        num_classes: the number of logits for each point.
        voxel_size: the edge of the finest voxels, in the positions' units.
        widths: the channels of each scale, finest first. The edge grows 2.5-fold with each.
        k: the most neighbours in a convolution. They lie within four edges.
    """

    def __init__(
        self,
        num_classes: int,
        voxel_size: float = 0.3,
        widths: Sequence[int] = (32, 64, 96, 96, 96),
        k: int = 16,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, widths, k, **kwargs)
        self.supports_jit = False  # the number of voxels depends on the data
        self.voxel_size = check_number("voxel_size", voxel_size)
        if not 0 < self.voxel_size < math.inf:
            raise ValueError(f"voxel_size must be finite and above 0, got {voxel_size}")
        policy = self.dtype_policy
        self.descents = [
            Descent(width, level == 0, dtype=policy) for level, width in enumerate(self.widths)
        ]
        self.ascents = [Ascent(width, dtype=policy) for width in self.widths[:-1]]
        self.context = keras.layers.Dense(self.widths[0], use_bias=False, dtype=policy)
        self.own = keras.layers.Dense(self.widths[0], dtype=policy)
        # A softmax needs more than 16 bits.
        self.logits = keras.layers.Dense(self.num_classes, dtype=self.variable_dtype)

    def call(self, inputs: Any) -> tf.Tensor:
        positions, features = self.checked(inputs)
        real = is_real(positions)
        return tf.where(real, self.label(positions, tf.where(real, features, 0)), 0)

    def label(self, positions: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """As a call, but a point with no position is labelled by its own features alone."""
        batch, size = tf.unstack(tf.shape(positions, tf.int64)[:2], 2)
        points = tf.stop_gradient(tf.reshape(positions, [-1, 3]))
        own = tf.cast(tf.reshape(features, [-1, self.channels]), self.compute_dtype)
        splits = tf.range(batch + 1) * size
        levels = build_levels(points, splits, self.voxel_size, len(self.widths), self.k)

        features, encoded = own, []
        for descent, (voxels, *geometry, shapes) in zip(self.descents, levels, strict=True):
            shapes = tf.cast(shapes, self.compute_dtype)
            features = descent([merge_voxels(features, voxels), shapes, *geometry])
            encoded.append(features)
        for index, ascent in reversed(list(enumerate(self.ascents))):
            fine, parents = levels[index], levels[index + 1].voxels.inverse
            features = ascent([features, parents, encoded[index], fine.positions, fine.neighbors])

        heights = tf.cast(offsets_in_voxels(points, levels[0], self.voxel_size), own.dtype)
        context = group(self.context(features), levels[0].voxels.inverse)
        hidden = context + self.own(tf.concat([4 * heights, own], 1))
        # With oneDNN, TensorFlow would fuse the dense layer, the sum and the activation into a node
        # with no op, and give up optimising the graph. The check of the shape keeps them apart.
        hidden = tf.nn.relu(tf.ensure_shape(hidden, [None, self.widths[0]]))
        return tf.reshape(self.logits(hidden), [batch, size, self.num_classes])

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[0][:-1], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"voxel_size": self.voxel_size}
