"""Trains by the clock, and keeps the weights that validate best."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_flexops.cli import crops
from tf_flexops.cli.dataset import Dataset
from tf_flexops.cli.scores import Confusion
from tf_flexops.cli.tiles import Predictor
from tf_flexops.models import FlexSegmenter
from tf_flexops.ops.one_hot import one_hot

_PEAK_LEARNING_RATE = 0.004
_WARM_UP_STEPS = 50
_WEIGHT_DECAY = 0.05
_VALIDATIONS = 10
_LONGEST_SILENCE = 120.0  # in seconds
_SECONDS_TO_SAVE = 4.0


class Outcome(NamedTuple):
    mean_iou: float
    interrupted: bool


def fit(dataset: Dataset, deadline: float, steps: int | None, rng: np.random.Generator) -> Outcome:
    """Trains until `time.monotonic()` is `deadline` or, if they are given, for `steps`."""
    model = dataset.model
    weights = _class_weights(dataset)
    optimizer = keras.optimizers.AdamW(weight_decay=_WEIGHT_DECAY, beta_2=0.99, global_clipnorm=1.0)
    train_on = _training_step(model.segmenter, optimizer, weights)
    predict = Predictor(model, max(len(piece.labels) for piece in dataset.validation))

    def validate() -> float:
        confusion = Confusion(model.classes)
        for positions, attributes, labels in dataset.validation:
            confusion.add(labels, predict(positions, attributes))
        return confusion.mean_iou

    with _catching_interrupts() as interrupted:
        start = time.monotonic()
        validate()  # only to learn how long it takes
        last_report = time.monotonic()
        cost, seconds = last_report - start, deadline - last_report - _SECONDS_TO_SAVE
        # In a short run, validations would otherwise take most of the time.
        pause = max(min(seconds / _VALIDATIONS, _LONGEST_SILENCE), 5 * cost)
        best, best_weights, progress, losses = -math.inf, model.get_weights(), 0.0, []
        print(f"{'seconds':>7} {'step':>7} {'loss':>7} {'validation IoU':>15}", flush=True)
        for step, batch in enumerate(crops.batches(dataset.training, model, weights, rng), 1):
            warm_up = min(1, step / _WARM_UP_STEPS)
            rate = _PEAK_LEARNING_RATE * warm_up * (1 + math.cos(math.pi * progress)) / 2
            losses.append(float(train_on(*batch, np.float32(rate))))
            now = time.monotonic()
            progress = step / steps if steps else (now - start) / max(seconds, 1e-9)
            due = len(losses) >= steps / _VALIDATIONS if steps else now - last_report >= pause
            done = progress >= 1 or interrupted.is_set()
            if due or done:
                score = validate()
                line = f"{now - start:7.0f} {step:7} {np.mean(losses):7.3f} {score:15.3f}"
                if score >= best:
                    best, best_weights, line = score, model.get_weights(), f"{line}  best"
                print(line, flush=True)
                losses, last_report = [], now
            if done:
                break
    model.set_weights(best_weights)
    return Outcome(best, interrupted.is_set())


def _class_weights(dataset: Dataset) -> np.ndarray:
    """The mean IoU counts rare classes fully, but full balance would predict them too often."""
    size = len(dataset.model.classes)
    counts = sum(np.bincount(p.labels[p.labels >= 0], minlength=size) for p in dataset.training)
    balance = np.maximum(counts, 1) ** -0.5
    return (balance / np.average(balance, weights=counts)).astype(np.float32)


def _training_step(
    segmenter: FlexSegmenter, optimizer: keras.Optimizer, weights: np.ndarray
) -> Callable[..., tf.Tensor]:
    variables = segmenter.trainable_variables
    optimizer.build(variables)

    @tf.function(autograph=False)
    def step(
        positions: tf.Tensor, features: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = _loss(segmenter([positions, features], training=True), labels, weights)
        optimizer.learning_rate = rate
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    return step


def _loss(logits: tf.Tensor, labels: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """Weighted cross-entropy, plus one minus a smooth mean IoU."""
    truth = one_hot(labels, len(weights))
    logarithms = tf.nn.log_softmax(logits)
    weighted = truth * weights
    entropy = -tf.math.divide_no_nan(tf.reduce_sum(weighted * logarithms), tf.reduce_sum(weighted))
    predicted = tf.exp(logarithms) * tf.reduce_sum(truth, -1, keepdims=True)
    hits = tf.reduce_sum(predicted * truth, [0, 1])
    unions = tf.reduce_sum(predicted + truth, [0, 1]) - hits
    return entropy + 1 - tf.reduce_mean((hits + 1) / (unions + 1))


@contextlib.contextmanager
def _catching_interrupts() -> Iterator[threading.Event]:
    """Turns Ctrl-C and a request to terminate into a flag, so that no step is cut in two."""
    caught = threading.Event()
    previous = {
        number: signal.signal(number, lambda *_: caught.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
