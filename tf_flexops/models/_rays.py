"""Rays in eight directions over the lowest points of map cells. Lengths are metres.

From a roof of any size every ray steps down, from the top of a cliff only some do, and on a hill
they descend without a step.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.ops.grouping import group

NEIGHBORS = 12
_ANGLES = np.arange(8) * math.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_CONE = math.cos(math.radians(32))


class Rays(NamedTuple):
    """They are read after 2^n hops, of a little over one cell each, for each n of `readings`.

    A hop is a step if it leaves the slope by more than `step`, plus `step_per_metre` of its length.
    """

    readings: tuple[int, ...]
    longest_hop: float
    step: float
    step_per_metre: float


def cast_rays(
    rays: Rays, around: tf.Tensor, offsets: tf.Tensor, gradient: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns three drops and two shares for each point and reading.

    The drops are the least descent of any ray, and the least and the mean descent by steps. The
    shares are those of the rays that step down, and of those that run out of points before they do.
    """
    distances = tf.norm(offsets[..., :2], axis=-1)
    slopes = (gradient[:, tf.newaxis] + group(gradient, around)) / 2
    jumps = offsets[..., 2] - tf.reduce_sum(slopes * offsets[..., :2], -1)
    is_step = (
        tf.minimum(tf.abs(jumps), tf.abs(offsets[..., 2]))
        > rays.step + rays.step_per_metre * distances
    )
    steps = tf.where(is_step, offsets[..., 2], 0)

    # A ray hops to the nearest neighbour in its cone, and stays where there is none.
    along = tf.tensordot(offsets[..., :2], _DIRECTIONS, 1)
    limit = tf.where(distances < rays.longest_hop, _CONE * distances, math.inf)[..., tf.newaxis]
    slots = tf.where(along > limit, tf.range(float(NEIGHBORS))[:, tf.newaxis], NEIGHBORS)
    slots = tf.cast(tf.reduce_min(slots, 1), tf.int64)

    def of_hop(values: tf.Tensor, staying: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.concat([values, staying], 1), slots, batch_dims=1)

    count, nothing = len(_ANGLES), tf.zeros_like(distances[:, :1])
    own = tf.range(tf.shape(around, tf.int64)[0])[:, tf.newaxis]
    ahead = of_hop(tf.cast(around, tf.int64), own) * count + tf.range(count, dtype=tf.int64)
    ahead = tf.cast(tf.reshape(ahead, [-1]), tf.int32)
    is_stuck = tf.reshape(tf.cast(slots == NEIGHBORS, tf.float32), [-1])
    total = tf.reshape(
        tf.stack([of_hop(offsets[..., 2], nothing), of_hop(steps, nothing)], -1), [-1, 2]
    )

    # Each round joins a ray to the one that starts where it ends, which doubles its length.
    least, drops, shares = tf.minimum(total, 0), [], []
    for doublings in range(1, max(rays.readings) + 1):
        least = tf.minimum(least, total + group(least, ahead))
        total, ahead = total + group(total, ahead), group(ahead, ahead)
        if doublings in rays.readings:
            descent, stepped = tf.unstack(-tf.reshape(least, [-1, count, 2]), 2, 2)
            # Steps alone drift, since a ray may climb a roof's pitch and then step off it.
            stepped = tf.minimum(stepped, descent)
            down = tf.clip_by_value(stepped - 1, 0, 2) / 2
            ended = tf.reshape(group(is_stuck, ahead), [-1, count]) * (1 - down)
            drops += [
                tf.reduce_min(descent, 1),
                tf.reduce_min(stepped, 1),
                tf.reduce_mean(stepped, 1),
            ]
            shares += [2 * tf.reduce_mean(down, 1), 2 * tf.reduce_mean(ended, 1)]
    return tf.stack(drops, 1), tf.stack(shares, 1)
