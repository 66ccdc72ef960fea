"""A network that labels every point, on a pyramid of voxels."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import serializable
from tf_flexops.models._blocks import Block, Residual, activate
from tf_flexops.models._class_weights import PointWeighting
from tf_flexops.models._network import PointModel
from tf_flexops.models._one_pass import in_one_pass
from tf_flexops.models._voxel_pyramid import build_levels, offsets_in_voxels
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._options import check_number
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
        terms = [(self.entry, features), (self.shapes, shapes)]
        if self.peaks is not None:
            terms.insert(1, (self.peaks, flex_pool(features, neighbors) - features))
        return self.residual([in_one_pass(terms, activate), positions, neighbors])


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
        features = in_one_pass([(self.context, coarse)], indices=parents, addend=features)
        return self.residual([features, positions, neighbors])


@serializable
class VoxelSegmenter(PointModel, PointWeighting):
    """A network that gives class logits for every point of a scan, whatever the scan's density.

    It is an encoder-decoder for scans whose z axis points up and whose scale is known. Its
    convolutions run on the means of voxels, so a dense scan costs little more than a thinned one. A
    last layer tells apart the points within one voxel.

    It treats padding, the label -1 and `class_weight` as `FlexSegmenter` does. It has no gradient
    in the positions, and XLA cannot compile it.

    Args:
        num_classes: The number of classes.
        voxel_size: The length of an edge of the finest voxels, in the units of the positions.
        widths: The number of channels at each scale, finest first. Each scale's voxels are 2.5
            times as wide as those of the one before it.
        k: The largest number of neighbours in a convolution. They lie within four voxel edges.

    Call arguments:
        inputs: The list `[positions, features]`, or `[positions, features, row_splits]`.
        row_splits: The row splits of a packed batch, if they are not in the list.

    Input shape:
        A batch of clouds, in one of three forms. All three use the same weights.

        - Dense: `positions` is `[B, N, 3]` and `features` is `[B, N, C]`.
        - Ragged: both are a `tf.RaggedTensor`, `[B, None, 3]` and `[B, None, C]`.
        - Packed: `positions` is `[P, 3]`, `features` is `[P, C]` and `row_splits` is `[B + 1]`.

    Output shape:
        Logits in the form of the input. They are `[B, N, num_classes]` for a dense batch, a
        `tf.RaggedTensor` `[B, None, num_classes]` for a ragged one, and `[P, num_classes]` for a
        packed one.

    Example:

    >>> model = fx.models.VoxelSegmenter(num_classes=5, voxel_size=0.5, widths=(8, 16))
    >>> positions = 10 * np.random.rand(1, 200, 3)
    >>> print(model([positions, np.ones((1, 200, 1))]).shape)
    (1, 200, 5)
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

    def _compute_logits(
        self, positions: tf.Tensor, features: tf.Tensor, row_splits: tf.Tensor | None
    ) -> tf.Tensor:
        real = is_real(positions)
        features = tf.where(real, features, 0)
        if row_splits is None:
            return tf.where(real, self.label(positions, features), 0)
        return tf.where(real, self._label_packed(positions, features, row_splits), 0)

    def label(self, positions: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """Gives the logits of a dense batch, with one difference from a call of the model.

        A point whose position is not finite is labelled by its own features, and does not get 0.
        """
        batch, size = tf.unstack(tf.shape(positions, tf.int64)[:2], 2)
        points, rows = tf.reshape(positions, [-1, 3]), tf.reshape(features, [-1, self.channels])
        logits = self._label_packed(points, rows, tf.range(batch + 1) * size)
        return tf.reshape(logits, [batch, size, self.num_classes])

    def _label_packed(self, points: tf.Tensor, rows: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
        points, own = tf.stop_gradient(points), tf.cast(rows, self.compute_dtype)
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
        terms = [(self.context, features), (self.own, [4 * heights, own])]
        return in_one_pass(terms, tf.nn.relu, indices=levels[0].voxels.inverse, then=self.logits)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"voxel_size": self.voxel_size}
