"""Cuts a cloud into overlapping tiles, and labels it tile by tile."""

import weakref
from collections.abc import Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.models import LidarLabeller
from tf_flexops.models._sensor import quantiles
from tf_flexops.segmentation.boxes import on_all_axes

TILE_POINTS = 1_000_000
# The networks see farther, but hardly use it.
_MARGIN_IN_VOXELS, _MARGIN_IN_LENGTH_SCALES = 60, 24
# A cloud far denser than the training data would otherwise put most of itself in every margin.
_SMALLEST_MARGIN_LIMIT = 100_000


class Labels(NamedTuple):
    """The predicted classes of a cloud, as `fx.segmentation.classify` returns them.

    Attributes:
        codes: The class code of each point, as an int32 array of shape `[N]`.
        confidence: The model's probability for that class, from 0 to 1, as a float32 array of
            shape `[N]`.

    Example:

    >>> labels = fx.segmentation.classify(fx.segmentation.generate_scene(seed=3, size=20))
    >>> isinstance(labels, fx.segmentation.Labels)
    True
    >>> labels.codes.dtype.name, labels.confidence.dtype.name
    ('int32', 'float32')
    """

    codes: np.ndarray
    confidence: np.ndarray


class Tile(NamedTuple):
    """Indices of the tile's own points, followed by those of the points around them."""

    rows: np.ndarray
    size: int


class Context(NamedTuple):
    """What lies around the points to be labelled.

    Attributes:
        positions, attributes: the points nearby, which the network sees.
        ground: `[G, 3]` points that stand for the ground farther away.
        sample: `[S, A]` attributes, among which the others are ranked.
    """

    positions: np.ndarray
    attributes: np.ndarray
    ground: np.ndarray
    sample: np.ndarray


def cut(positions: np.ndarray, most_points: int, margin: float, around: int = 0) -> Iterator[Tile]:
    """Every finite point is exactly one tile's own, except for the last `around`."""
    count = len(positions) - around
    own = np.flatnonzero(on_all_axes(np.isfinite(positions[:count])))
    if len(own):
        yield from _halve(positions, own, np.arange(count, len(positions)), most_points, margin)


def _halve(
    positions: np.ndarray, own: np.ndarray, nearby: np.ndarray, most_points: int, margin: float
) -> Iterator[Tile]:
    # Tiles are columns, since what lies above and below a point says most about it.
    axes = positions[:, 0][own], positions[:, 1][own]
    distances = np.zeros(len(nearby))
    for axis, values in enumerate(axes):
        others = positions[:, axis][nearby]
        distances = np.maximum(distances, np.maximum(values.min() - others, others - values.max()))
    limit = max(len(own), _SMALLEST_MARGIN_LIMIT)
    nearby, distances = nearby[distances <= margin], distances[distances <= margin]
    if len(nearby) > limit:
        nearby = nearby[np.argpartition(distances, limit)[:limit]]
    tiles = -(-len(own) // most_points)
    if tiles == 1:
        yield Tile(np.concatenate([own, nearby]), len(own))
        return
    count = len(own) * (tiles // 2) // tiles
    first = np.zeros(len(own), bool)
    first[np.argpartition(max(axes, key=np.ptp), count)[:count]] = True
    del axes
    for side in (first, ~first):
        others = np.concatenate([nearby, own[~side]])
        yield from _halve(positions, own[side], others, most_points, margin)


def margin_of(model: LidarLabeller) -> float:
    """In the units of the positions that the model takes."""
    if model.is_robust:
        return _MARGIN_IN_VOXELS * model.segmenter.voxel_size / (model.units or (1,))[0]
    return _MARGIN_IN_LENGTH_SCALES * (model.segmenter.length_scale or model.cell_size)


def margin_in_metres(model: LidarLabeller) -> float:
    """For a model that knows no units, in those of the file."""
    return margin_of(model) * (model.units or (1,))[0]


class Predictor:
    """Gives each point's class code, or -1 if it is not finite, and that class's probability."""

    def __init__(self, model: LidarLabeller) -> None:
        # Weakly, so that a cache of predictors does not keep their models.
        self.model: Any = weakref.proxy(model)
        specs = [tf.TensorSpec((None, 3), tf.float64), tf.TensorSpec((None, len(model.attributes)))]
        self._survey = tf.function(
            lambda *inputs: self.model.survey(*inputs), specs, autograph=False
        )
        surveyed = tf.nest.map_structure(
            lambda part: tf.TensorSpec((None, *part.shape[1:]), part.dtype),
            self._survey.get_concrete_function().structured_outputs,
        )
        self._decide = tf.function(self._labels, [*specs, surveyed], autograph=False)

    def _labels(self, *inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        logits, labels = self.model.decide(*inputs)
        confidence = tf.reduce_max(tf.nn.softmax(logits), 1)
        if self.model.mark_noise:
            confidence = tf.where(inputs[2].stray, 1.0, confidence)
        return labels, confidence

    def __call__(
        self,
        positions: np.ndarray,
        attributes: np.ndarray,
        tile_points: int = TILE_POINTS,
        context: Context | None = None,
    ) -> Labels:
        count = len(positions)
        result = Labels(np.full(count, -1, np.int32), np.zeros(count, np.float32))
        around = 0 if context is None else len(context.positions)
        if context is not None:
            unknown = np.full((len(context.ground), attributes.shape[1]), np.nan, np.float32)
            positions = np.concatenate([positions, context.positions, context.ground])
            attributes = np.concatenate([attributes, context.attributes, unknown])
        cutting = cut(positions[: count + around], tile_points, margin_of(self.model), around)
        with ThreadPoolExecutor(1) as helper:  # neither of the two keeps all cores busy
            tiles = helper.submit(list, cutting)
            terrain = self._survey(positions, attributes)
        if context is not None and self.model.is_robust:
            spread = quantiles(context.sample, np.ones(len(context.sample), bool))
            terrain = terrain._replace(quantiles=spread)
        for rows, size in tiles.result():
            found = self._decide(
                positions.take(rows, 0), attributes.take(rows, 0), terrain.of(rows)
            )
            for whole, part in zip(result, found, strict=True):
                whole[rows[:size]] = part.numpy()[:size]
        return result


_PREDICTORS: MutableMapping[LidarLabeller, Predictor] = weakref.WeakKeyDictionary()


def predictor_of(model: LidarLabeller) -> Predictor:
    """Tracing takes longer than a small file does, so it is done once for each model."""
    if model not in _PREDICTORS:
        _PREDICTORS[model] = Predictor(model)
    return _PREDICTORS[model]
