"""The training loop. It runs by the clock or for a number of steps, and averages the weights."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.segmentation.course import Course
from tf_flexops.segmentation.loss import segmentation_loss
from tf_flexops.segmentation.optimizer import Optimizer
from tf_flexops.segmentation.progress import Progress

_CROPS_PER_BATCH = 3
_PEAK_RATE, _PEAK_RATE_TO_FINE_TUNE = 0.003, 0.0015
_WARM_UP_STEPS = 15
_VALIDATIONS = 10
_LONGEST_SILENCE = 120.0  # in seconds
_SECONDS_TO_SAVE = 2.0


class Outcome(NamedTuple):
    mean_iou: float
    steps: int
    interrupted: bool


def fit(course: Course, deadline: float, steps: int | None, progress: Progress) -> Outcome:
    """Trains until `time.monotonic()` is `deadline` or, if they are given, for `steps`.

    The model is left with the average of its last weights. Validation only reports: its score is
    too noisy to choose by.
    """
    optimizer = Optimizer(course.model.segmenter.trainable_variables)
    train_on = _training_step(course, optimizer)
    peak = _PEAK_RATE_TO_FINE_TUNE if course.is_fine_tuning else _PEAK_RATE
    crops = course.crops()

    def next_batch() -> list[np.ndarray]:
        return list(map(np.stack, zip(*itertools.islice(crops, _CROPS_PER_BATCH), strict=True)))

    with _catching_interrupts() as interrupted, progress, ThreadPoolExecutor(1) as loader:
        batch = loader.submit(next_batch)
        done, losses = 0.0, []
        start = first_step = last_report = time.monotonic()
        cost = 0.0  # of a validation
        for step in itertools.count(1):
            inputs, batch = batch.result(), loader.submit(next_batch)
            rate = peak * min(1, step / _WARM_UP_STEPS) * min(1, 1.25 * (1 - done))
            losses.append(float(train_on(*inputs, np.float32(rate))))
            now = time.monotonic()
            if step == 1:  # which was mostly tracing
                first_step = last_report = now
            if steps:
                done, left = step / steps, (now - first_step) / max(step - 1, 1) * (steps - step)
                due = len(losses) >= steps / _VALIDATIONS or now - last_report >= _LONGEST_SILENCE
            else:
                left = max(deadline - _SECONDS_TO_SAVE - cost - now, 0)
                done = 1 - left / (now - first_step + left) if left else 1.0
                pause = min((deadline - start) / _VALIDATIONS, _LONGEST_SILENCE)
                # In a short run, validations would otherwise take most of the time.
                due = now - last_report >= max(pause, 10 * cost)
            progress.advance(step, done, left)
            is_last = done >= 1 or interrupted.is_set()
            if not (due or is_last):
                continue
            optimizer.swap()
            score = course.validate()
            values = {
                "loss": float(np.mean(losses)),
                "validation_iou": score,
                "learning_rate": rate,
            }
            progress.report(step, now - start, left, values)
            if is_last:
                break
            optimizer.swap()
            losses, last_report, cost = [], now, time.monotonic() - now
    return Outcome(score, step, interrupted.is_set())


def _training_step(course: Course, optimizer: Optimizer) -> Callable[..., tf.Tensor]:
    segmenter = course.model.segmenter
    forward = segmenter.label if course.model.is_robust else lambda *inputs: segmenter(inputs)

    @tf.function(autograph=False)
    def step(
        positions: tf.Tensor, features: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = forward(positions, features)
            loss = segmentation_loss(logits, labels, course.targets.allowed, course.label_weights)
        optimizer.apply(tape.gradient(loss, optimizer.weights), rate)
        return loss

    return step


@contextlib.contextmanager
def _catching_interrupts() -> Iterator[threading.Event]:
    """Turns Ctrl-C and a request to terminate into a flag, so that no step is cut in two."""
    caught = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {
        number: signal.signal(number, lambda *_: caught.set())
        for number in (signal.SIGINT, signal.SIGTERM) * is_main
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
