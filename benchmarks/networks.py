"""The networks' work, as timers. It runs in workers, which may hold another checkout's package."""

import contextlib
import time
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.timing import Timer, warm_timer
from tf_flexops.segmentation import cropping, fitting, progress

_CLASSES = 6
_STEPS_TO_SKIP, _STEPS_TO_TIME = 5, 40
BATCH = 4, 4096
POINTS_PER_STEP = fitting._CROPS_PER_BATCH * cropping.POINTS_PER_CROP


def _attributes(points: int) -> np.ndarray:
    las = clouds.airborne_scan(points)
    columns = las.intensity, las.return_number, las.number_of_returns
    return np.stack(columns, axis=1, dtype=np.float32)


def _forward(model: keras.Model, *inputs: np.ndarray) -> Timer:
    function, tensors = tf.function(model, autograph=False), list(map(tf.constant, inputs))
    return warm_timer(lambda: function(tensors))


def labeller_forward(points: int) -> Timer:
    return _forward(fx.segmentation.load(), clouds.airborne_scan(points).xyz, _attributes(points))


def _segmenter() -> keras.Model:
    keras.utils.set_random_seed(0)
    model = fx.models.FlexSegmenter(_CLASSES)
    model.build([(None, None, 3), (None, None, 3)])
    return model


def segmenter_forward(points: int) -> Timer:
    features = _attributes(points)
    features /= features.max(axis=0)
    return _forward(_segmenter(), clouds.airborne(points)[np.newaxis], features[np.newaxis])


def segmenter_step(jit_compile: bool) -> Timer:
    positions, model = clouds.uniform(*BATCH, 3), _segmenter()
    batch = [positions, clouds.normal(*BATCH, 3)], np.int32(positions[..., 2] * _CLASSES)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=jit_compile)
    if model.jit_compile != jit_compile:
        raise SystemExit("Keras fell back from XLA")
    return warm_timer(lambda: model.train_on_batch(*batch))


class _EnoughSteps(Exception):
    pass


def training_step() -> Timer:
    """The mean step of a real run, so that cutting and augmenting the crops counts too."""

    def turn() -> list[float]:
        ends = []

        def advance(*_: Any) -> None:
            ends.append(time.perf_counter())
            if len(ends) == _STEPS_TO_SKIP + _STEPS_TO_TIME:
                raise _EnoughSteps

        with (
            mock.patch.object(progress.Progress, "advance", advance),
            contextlib.suppress(_EnoughSteps),
        ):
            fx.segmentation.train(clouds.airborne_tiles(), None, steps=10**6, verbose=False)
        return [(ends[-1] - ends[_STEPS_TO_SKIP - 1]) / _STEPS_TO_TIME]

    return turn
