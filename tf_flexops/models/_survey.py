"""All that a labeller takes from a whole scan, before it labels any part of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_flexops.models import _relief, _sensor
from tf_flexops.models._narrow import where_values
from tf_flexops.models._strays import find_support
from tf_flexops.ops._clouds import is_real

CHANNELS = _relief.CHANNELS + 1  # before the attributes' own
FARTHEST = 1e12  # a coordinate beyond this is a no-data value


class Survey(NamedTuple):
    """The ground, which points are noise `[N]`, and each attribute's quantiles `[A, Q]`."""

    relief: _relief.Relief
    stray: tf.Tensor
    quantiles: tf.Tensor | None

    def of(self, rows: tf.Tensor) -> "Survey":
        """The same for some of the points."""
        relief = self.relief._replace(cells=tf.gather(self.relief.cells, rows))
        return Survey(relief, tf.gather(self.stray, rows), self.quantiles)

    def features(self, positions: tf.Tensor, sensor: Sequence[tf.Tensor]) -> tf.Tensor:
        """`CHANNELS` features, 0 for a point with no usable position, and then the `sensor`'s."""
        return self.relief.features(_usable(positions), [tf.cast(self.stray, tf.float32), *sensor])


def survey_scan(positions: tf.Tensor, attributes: tf.Tensor | None) -> Survey:
    """`positions` are in units of the finest map cell, which is a metre in an airborne scan."""
    usable = _usable(positions)
    support = find_support(usable)
    kept = is_real(usable)[:, 0] & ~support.stray
    return Survey(
        _relief.measure_relief(usable, support.trusted),
        is_real(positions)[:, 0] & ~kept,
        None if attributes is None else _sensor.quantiles(attributes, kept),
    )


def _usable(positions: tf.Tensor) -> tf.Tensor:
    return where_values(tf.abs(positions) < FARTHEST, positions, math.nan)
