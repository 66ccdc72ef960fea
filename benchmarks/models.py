"""The default segmenter: a million points in one pass, and a training step with and without XLA."""

import keras
import numpy as np
import tensorflow as tf
from pykdtree.kdtree import KDTree

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.harness import Case, Contest, Run, assert_close

CLASSES, CHANNELS = 6, 4


def _segmenter() -> keras.Model:
    keras.utils.set_random_seed(0)
    model = fx.models.FlexSegmenter(CLASSES)
    model.build([(None, None, 3), (None, None, CHANNELS)])
    return model


def _forward() -> Contest:
    points = clouds.uniform(10**6, 3)
    inputs = [tf.constant(points[np.newaxis]), tf.constant(clouds.normal(1, 10**6, CHANNELS))]
    model = tf.function(_segmenter())

    def check(logits: tf.Tensor, _neighbors: object) -> None:
        """The peer is a yardstick that does other work, so there is nothing to compare."""
        if logits.shape != (1, len(points), CLASSES) or not np.isfinite(logits).all():
            raise AssertionError("the logits are not one finite row for each point")

    peers = {"pykdtree's search alone": lambda: KDTree(points).query(points, 16)}
    return Contest(lambda: model(inputs), peers, check)


def _training_step() -> Contest:
    positions = clouds.uniform(4, 4096, 3)
    batch = [positions, clouds.normal(4, 4096, CHANNELS)], np.int32(positions[..., 2] * CLASSES)

    def step(jit_compile: bool) -> Run:
        model = _segmenter()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, jit_compile=jit_compile)
        if model.jit_compile != jit_compile:
            raise SystemExit("Keras fell back from XLA")
        return lambda: model.train_on_batch(*batch)

    return Contest(step(True), {"the same without XLA": step(False)}, assert_close)


CASES = [
    Case("Segmenter forward, 1M uniform", _forward),
    Case("Segmenter training step under XLA, 4×4,096", _training_step),
]
