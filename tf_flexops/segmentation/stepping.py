"""One step of training, on one device or on all of a team's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.segmentation.course import Course
from tf_flexops.segmentation.loss import segmentation_loss
from tf_flexops.segmentation.optimizer import Optimizer
from tf_flexops.segmentation.team import Team

# Takes a batch for each of this worker's replicas and the learning rate, and gives the loss.
Step = Callable[[Sequence[Sequence[np.ndarray]], np.ndarray], tf.Tensor]


def training_step(course: Course, optimizer: Optimizer, team: Team) -> Step:
    """With several replicas, the update follows the mean of their gradients.

    The replicas work on a mirrored copy of the network. So the model and the optimiser are
    ordinary ones, which a single worker can validate, save and restore.
    """
    network = original = course.model.segmenter
    if team.strategy is not None:
        with team.strategy.scope():
            network = type(original).from_config(original.get_config())
            network.build([(None, None, 3), (None, None, original.channels)])
    forward = network.label if course.model.is_robust else lambda *inputs: network(inputs)
    weights = [weight.value for weight in network.trainable_variables]

    def gradients_of(positions: Any, features: Any, labels: Any) -> list[tf.Tensor]:
        """The loss comes last."""
        with tf.GradientTape() as tape:
            logits = forward(positions, features)
            loss = segmentation_loss(logits, labels, course.targets.allowed, course.label_weights)
        return [*map(tf.convert_to_tensor, tape.gradient(loss, weights)), loss]

    def mean_in_one_message(*batch: tf.Tensor) -> tf.Tensor:
        flat = tf.concat([tf.reshape(part, [-1]) for part in gradients_of(*batch)], 0)
        return tf.distribute.get_replica_context().all_reduce("mean", flat)

    def mean_gradients_of(batches: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        for copy, weight in zip(network.weights, original.weights, strict=True):
            copy.value.assign(weight.value.read_value())
        own = tuple(map(team.spread, zip(*batches, strict=True)))
        flat, *_ = team.strategy.experimental_local_results(
            team.strategy.run(mean_in_one_message, own)
        )
        shapes = [*(weight.shape for weight in weights), tf.TensorShape([])]
        parts = tf.split(flat, [shape.num_elements() for shape in shapes])
        return list(map(tf.reshape, parts, shapes))

    @tf.function(autograph=False)
    def step(batches: Sequence[Sequence[tf.Tensor]], rate: tf.Tensor) -> tf.Tensor:
        is_alone = team.strategy is None
        *gradients, loss = gradients_of(*batches[0]) if is_alone else mean_gradients_of(batches)
        optimizer.apply(gradients, rate)
        return loss

    return step
