"""The encoder that the networks share, and the segmenter's decoder stage.

Nothing here takes statistics over points, so neither padding, nor the other clouds of a batch,
nor the way a batch is split among workers can change a result. A `.keras` file stores weights
under these attributes' names.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops import layers
from tf_flexops.layers._base import FlexopsLayer
from tf_flexops.models._one_pass import in_one_pass
from tf_flexops.models._pyramid import GROWTH, Scale

UPSAMPLING_NEIGHBORS = 4
# A convolution's output grows with its offsets, so without a cap an isolated point's features
# would grow with every layer, until they overflow.
activate = tf.nn.relu6


class Block(FlexopsLayer):
    """Makes its layers with its own precision, which need not be the global one."""

    def _convolution(self, width: int, level: int) -> layers.FlexConv:
        # The mean of a few offsets is well below the length scale, hence the 4.
        scale = 4 / GROWTH**level
        return layers.FlexConv(width, normalize=True, offset_scale=scale, dtype=self.dtype_policy)

    def _dense(self, width: int, **options: Any) -> keras.layers.Dense:
        return keras.layers.Dense(width, dtype=self.dtype_policy, **options)


class Residual(Block):
    """Adds to each point's features what a convolution and a pointwise layer make of them."""

    def __init__(self, width: int, level: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolution = self._convolution(width, level)
        self.centre = self._dense(width, use_bias=False)
        # Starting near the identity is what lets the stack train without normalisation.
        self.mix = self._dense(width, kernel_initializer=keras.initializers.VarianceScaling(0.1))

    def call(self, inputs: Any) -> tf.Tensor:
        features, _, _ = inputs
        terms = [(self.convolution, inputs), (self.centre, features)]
        return in_one_pass(terms, activate, then=self.mix, addend=features)


class Down(Block):
    """Carries features to the next coarser scale."""

    def __init__(self, width: int, level: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolution = self._convolution(width, level - 1)
        self.pool = layers.FlexPool("max", dtype=self.dtype_policy)
        self.mix = self._dense(width, use_bias=False)

    def call(self, inputs: Any) -> tf.Tensor:
        features, _, neighbors, _ = inputs
        peaks = self.pool([features, neighbors])
        return in_one_pass([(self.convolution, inputs), (self.mix, peaks)], activate)


class Up(Block):
    """Carries features to the next finer scale, and joins them with the encoder's there."""

    def __init__(self, width: int, level: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.search = layers.KNN(UPSAMPLING_NEIGHBORS)
        self.convolution = self._convolution(width, level + 1)
        self.skip = self._dense(width, use_bias=False)
        self.residual = Residual(width, level, dtype=self.dtype_policy)

    def call(self, inputs: Any) -> tf.Tensor:
        coarse_features, coarse, fine_features, fine = inputs
        nearest = self.search(
            [coarse.positions, fine.positions],
            row_splits=coarse.splits,
            query_row_splits=fine.splits,
        )
        context = [coarse_features, coarse.positions, nearest, fine.positions]
        features = in_one_pass([(self.convolution, context), (self.skip, fine_features)], activate)
        return self.residual([features, fine.positions, fine.neighbors])


class Encoder(Block):
    """Maps `[features, scales]` to the features of every scale."""

    def __init__(self, widths: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stem = self._dense(widths[0], activation="relu")
        self.downs = [
            Down(width, level, dtype=self.dtype_policy)
            for level, width in enumerate(widths)
            if level
        ]
        self.residuals = [
            Residual(width, level, dtype=self.dtype_policy) for level, width in enumerate(widths)
        ]

    def call(self, inputs: tuple[tf.Tensor, list[Scale]]) -> list[tf.Tensor]:
        features, scales = inputs
        features, encoded = in_one_pass([(self.stem, features)]), []
        for level, (positions, neighbors, finer_neighbors, _) in enumerate(scales):
            if level:
                finer = scales[level - 1].positions
                features = self.downs[level - 1]([features, finer, finer_neighbors, positions])
            features = self.residuals[level]([features, positions, neighbors])
            encoded.append(features)
        return encoded
