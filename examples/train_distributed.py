"""Trains `FlexSegmenter` on several machines, through `MultiWorkerMirroredStrategy`.

Run it on each, with TF_CONFIG naming every worker and this one's place among them:

    TF_CONFIG='{"cluster": {"worker": ["first:2222", "second:2222"]},
                "task": {"type": "worker", "index": 0}}' python examples/train_distributed.py

Without TF_CONFIG it is one worker. The loop is written out, because Keras 3's `fit` fails under
this strategy.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx

GLOBAL_BATCH_SIZE = 8
POINTS = 1024


def make_cloud(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Rough ground (0) under a crown (1). A varying share of the points has no label (-1)."""
    noise = tf.random.stateless_uniform((POINTS, 4), [index, 0])
    in_crown = tf.norm(noise[:, :2] - 0.5, axis=1, keepdims=True) < 0.3
    positions = tf.concat([noise[:, :2], noise[:, 2:3] * tf.where(in_crown, 0.5, 0.02)], 1)
    labels = tf.where(noise[:, 3] < noise[0, 3] / 2, -1, tf.cast(in_crown[:, 0], tf.int32))
    return positions, tf.ones((POINTS, 1)), labels


def own_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
    clouds = tf.data.Dataset.counter().shard(context.num_input_pipelines, context.input_pipeline_id)
    size = context.get_per_replica_batch_size(GLOBAL_BATCH_SIZE)
    return clouds.map(make_cloud).batch(size, drop_remainder=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--out", type=Path, default="segmenter.keras", metavar="MODEL.keras")
    arguments = parser.parse_args()

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # before any other op runs
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = fx.models.FlexSegmenter(2, widths=(16, 32))
        model.build([(None, None, 3), (None, None, 1)])
        optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
        optimizer.build(model.trainable_variables)

    def step(positions: tf.Tensor, features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        truth = fx.one_hot(labels, model.num_classes)
        # The optimizer adds the replicas' gradients, so each divides by the count over all.
        labelled = tf.distribute.get_replica_context().all_reduce("sum", tf.reduce_sum(truth))
        with tf.GradientTape() as tape:
            logits = model([positions, features], training=True)
            loss = -tf.reduce_sum(truth * tf.nn.log_softmax(logits)) / tf.maximum(labelled, 1)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    @tf.function(autograph=False)
    def train_on(batch: tuple[tf.Tensor, ...]) -> tf.Tensor:
        return strategy.reduce("sum", strategy.run(step, batch), axis=None)

    batches = strategy.distribute_datasets_from_function(own_batches)
    for number, batch in zip(np.arange(arguments.steps) + 1, batches, strict=False):
        print(f"step {number}: loss {train_on(batch):.5f}", flush=True)
    if not strategy.cluster_resolver.task_id:
        model.save(arguments.out)


if __name__ == "__main__":
    main()
