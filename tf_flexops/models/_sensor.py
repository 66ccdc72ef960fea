"""Turns a scan's attributes into features that mean the same for every sensor."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tf_flexops.models._narrow import where_values
from tf_flexops.ops.grouping import group

# Sensors scale these as they like, so only a value's rank in its scan is used.
RANKED = ("intensity", "red", "green", "blue", "nir")
RETURNS = ("return_number", "number_of_returns")
_QUANTILES = 128
_SAMPLE = 1 << 14
_LIMIT = 10.0  # standard deviations


def channel_names(attributes: Sequence[str]) -> list[str]:
    """Each attribute has a value and a flag that it is known. Both are 0 where it is not."""
    names = [f"{name.lower()}{part}" for name in attributes for part in ("", " known")]
    return names + ["before the last return"] * _has_returns(attributes)


def _has_returns(attributes: Sequence[str]) -> bool:
    return set(RETURNS) <= set(map(str.lower, attributes))


def quantiles(attributes: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    """`[A, Q]` values of the `counted` points, least to greatest; NaN for an empty column."""
    rows = [tf.zeros((0, _QUANTILES))]
    for column in tf.unstack(attributes, axis=1):
        usable = tf.where(counted & tf.math.is_finite(column))
        size = tf.size(usable, tf.int64)
        # Steps of the golden ratio cannot fall in with a scanner's own period.
        turns = tf.range(tf.minimum(size, _SAMPLE), dtype=tf.int64)
        spread = tf.cast(turns, tf.float64) * ((math.sqrt(5) - 1) / 2)
        spread -= tf.floor(spread)
        picks = tf.where(
            size > _SAMPLE, tf.cast(spread * tf.cast(size, tf.float64), tf.int64), turns
        )
        values = tf.gather_nd(column, tf.gather(usable, picks))
        sample = tf.concat([tf.sort(values), [math.nan]], 0)
        last = tf.maximum(tf.size(picks, tf.int64) - 1, 0)
        places = tf.range(_QUANTILES, dtype=tf.int64) * last // (_QUANTILES - 1)
        rows.append(tf.gather(sample, places)[tf.newaxis])
    return tf.concat(rows, 0)


def sensor_features(
    names: Sequence[str], attributes: tf.Tensor, spread: tf.Tensor, standardized: tf.Tensor
) -> list[tf.Tensor]:
    """The channels of `channel_names`, given the scan's `quantiles` as `spread`."""
    channels, returns = [], {}
    for index, name in enumerate(map(str.lower, names)):
        column, levels = attributes[:, index], spread[index]
        known = tf.math.is_finite(column)
        if name in RANKED + RETURNS:
            known &= levels[0] < levels[-1]  # a field that never varies was not recorded
        if name in RANKED:
            value = (tf.cast(_twice_the_rank(levels, column), tf.float32) / _QUANTILES - 1) * 1.7
        elif name in RETURNS:
            known &= column > 0
            value = tf.cast(column > 1, tf.float32)
            returns[name] = where_values(known, column, math.nan)
        else:
            value = tf.clip_by_value(standardized[:, index], -_LIMIT, _LIMIT)
        channels += [where_values(known, value, 0), tf.cast(known, tf.float32)]
    if _has_returns(names):
        channels.append(tf.cast(returns[RETURNS[0]] < returns[RETURNS[1]], tf.float32))
    return channels


def _twice_the_rank(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The number of `levels` below each value, plus that of those up to it, by one long search."""
    below = tf.searchsorted(levels, values)
    ties = tf.searchsorted(levels, levels, "right") - tf.range(_QUANTILES)
    is_level = group(tf.concat([levels, [math.nan]], 0), below) == values
    return 2 * below + tf.cast(is_level, tf.int32) * group(tf.pad(ties, [(0, 1)]), below)
