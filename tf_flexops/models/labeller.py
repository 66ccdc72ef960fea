"""A segmenter together with all that it takes to apply it to a scan."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, serializable
from tf_flexops.models import _relief, _sensor, _survey
from tf_flexops.models._narrow import scaled, where_rows
from tf_flexops.models._one_scan import OneScanModel
from tf_flexops.models._survey import Survey, survey_scan
from tf_flexops.models.segmenter import FlexSegmenter
from tf_flexops.models.terrain import LEVELS, Terrain, survey
from tf_flexops.models.voxel_segmenter import VoxelSegmenter
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._options import check_choice, check_number
from tf_flexops.ops.pooling import global_pool

LOW_NOISE, HIGH_NOISE = 7, 18  # in LAS
_FEATURE_LIMIT = 10.0  # standard deviations


class Decision(NamedTuple):
    """Each point's logits, and its class code, which is -1 if it has no finite position."""

    logits: tf.Tensor
    labels: tf.Tensor


@serializable
class LidarLabeller(FlexopsLayer, OneScanModel):
    """A segmenter together with the preparation that a LiDAR scan needs.

    This is the model that `flexops train` saves. It takes one scan as a file holds it, with z up
    and map coordinates in float64. With a `VoxelSegmenter`, it sets noise aside, estimates the
    ground, and makes the attributes independent of the sensor's scale. A column of NaN then stands
    for an attribute that the scan lacks. With a `FlexSegmenter`, it adds each point's heights above
    the lowest points nearby, and standardises all features.

    Args:
        classes: The class code that each logit stands for.
        attributes: The name of each column of the attributes.
        segmenter: A `VoxelSegmenter` or a `FlexSegmenter` with one logit for each of `classes`.
        cell_size: The size of the finest map cell in which the model looks for the ground. Like the
            segmenter's lengths, it is in metres if `units` is given, and otherwise in the units of
            the positions.
        units: The number of metres in one unit of the positions, horizontally and vertically.
        mark_noise: Whether noise gets the code 7 (low) or 18 (high) in place of one of `classes`.
        provenance: A record of what the model was trained on, as values that JSON can hold.

    Input shape:
        A list `[positions, attributes]` of one scan, with shapes `[N, 3]` and
        `[N, len(attributes)]`.

    Output shape:
        Logits `[N, len(classes)]`.

    Example:

    >>> segmenter = fx.models.VoxelSegmenter(num_classes=2, widths=(8,))
    >>> model = fx.models.LidarLabeller([2, 6], ["intensity"], segmenter)
    >>> positions = np.random.rand(200, 3) * [20, 20, 1] + [770_500, 6_277_500, 100]
    >>> print(model([positions, np.random.rand(200, 1)]).shape)
    (200, 2)
    """

    def __init__(
        self,
        classes: Sequence[int],
        attributes: Sequence[str],
        segmenter: FlexSegmenter | VoxelSegmenter,
        cell_size: float = 0.5,
        units: Sequence[float] | None = None,
        mark_noise: bool = False,
        provenance: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # the number of cells depends on the data
        self.classes = tuple(map(int, classes))
        self.attributes = tuple(attributes)
        self.segmenter = segmenter
        self.cell_size = check_number("cell_size", cell_size)
        self.units = None if units is None else tuple(map(float, units))
        self.mark_noise = bool(mark_noise)
        self.provenance = provenance or {}
        if segmenter.num_classes != len(self.classes):
            raise ValueError(
                f"segmenter must have {len(self.classes)} classes, got {segmenter.num_classes}"
            )
        if self.units is not None and [0 < u < math.inf for u in self.units] != [True, True]:
            raise ValueError(f"units must be two finite numbers above 0, got {units}")
        if not self.is_robust and (self.mark_noise or self.units):
            raise ValueError("units and mark_noise need a VoxelSegmenter, got a FlexSegmenter")
        size = len(self.attributes) + (0 if self.is_robust else LEVELS)
        self.mean, self.deviation = (
            self.add_weight((size,), start, "float32", trainable=False, autocast=False, name=name)
            for name, start in (("mean", "zeros"), ("deviation", "ones"))
        )
        if not segmenter.built:
            segmenter.build([(None, None, 3), (None, None, len(self.feature_names))])
        self.built = True

    @property
    def provenance(self) -> dict[str, Any]:
        return json.loads(self._provenance)

    @provenance.setter
    def provenance(self, facts: Mapping[str, Any]) -> None:
        self._provenance = json.dumps(dict(facts))  # as text, which Keras does not track

    @property
    def is_robust(self) -> bool:
        """Whether it copes with noise, other sensors and missing attributes."""
        return isinstance(self.segmenter, VoxelSegmenter)

    @property
    def feature_names(self) -> list[str]:
        """A name for each channel that the segmenter takes."""
        if not self.is_robust:
            return [f"terrain {i}" for i in range(LEVELS)] + [a.lower() for a in self.attributes]
        terrain = [f"terrain {i}" for i in range(_survey.CHANNELS)]
        return terrain + _sensor.channel_names(self.attributes)

    def survey(self, positions: tf.Tensor, attributes: tf.Tensor = None) -> Terrain | Survey:
        """The one step that needs the whole scan; the others can take it tile by tile.

        Without `attributes`, their ranks are taken within each tile.
        """
        if not self.is_robust:
            return survey(positions, self.cell_size)
        attributes = None if attributes is None else tf.cast(attributes, tf.float32)
        return survey_scan(self._in_units_of(self.cell_size, positions), attributes)

    def measure(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Any) -> tf.Tensor:
        """Each point's features before they are standardised."""
        attributes = tf.cast(attributes, tf.float32)
        if self.is_robust:
            standardized = (attributes - self.mean) / self.deviation
            spread = terrain.quantiles
            if spread is None:
                spread = _sensor.quantiles(attributes, is_real(positions)[:, 0] & ~terrain.stray)
            sensor = _sensor.sensor_features(self.attributes, attributes, spread, standardized)
            return terrain.features(self._in_units_of(self.cell_size, positions), sensor)
        # The logarithm keeps centimetres visible near the ground, where most classes meet.
        heights = tf.math.log1p(terrain.heights(positions) * (2 / self.cell_size))
        return tf.concat([heights, attributes], 1)

    def standardize(self, features: tf.Tensor) -> tf.Tensor:
        """A missing value becomes the mean, and a wild one is capped."""
        if self.is_robust:
            return features  # they are measured on a common scale
        features = (features - self.mean) / self.deviation
        features = tf.where(tf.math.is_nan(features), 0.0, features)
        return tf.clip_by_value(features, -_FEATURE_LIMIT, _FEATURE_LIMIT)

    def prepare(
        self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The segmenter's positions, which are NaN for noise, and its features."""
        features = self.standardize(self.measure(positions, attributes, terrain))
        if self.is_robust:
            positions = where_rows(~terrain.stray, self._in_units_of(1, positions), math.nan)
        return positions, features

    def call(self, inputs: Any) -> tf.Tensor:
        return self._decide_all(inputs).logits

    def segment(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Any) -> tf.Tensor:
        """The logits of some points of a surveyed scan, whose cells `terrain` lists."""
        return self.decide(positions, attributes, terrain).logits

    def decide(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Any) -> Decision:
        """As `segment`, with the class codes too."""
        real = is_real(positions)
        points, features = self.prepare(positions, attributes, terrain)
        if self.is_robust:
            logits = self.segmenter.label(points[tf.newaxis], features[tf.newaxis])[0]
            logits = where_rows(real[:, 0], logits, 0)
        else:
            centred = tf.cast(points - global_pool(points, "mean", mask=real[:, 0]), tf.float32)
            logits = self.segmenter([centred[tf.newaxis], features[tf.newaxis]])[0]
        labels = tf.gather(tf.constant(self.classes, tf.int32), tf.argmax(logits, 1))
        if self.mark_noise:
            is_high = features[:, _relief.GROUND_CHANNEL] > 0
            labels = tf.where(terrain.stray, tf.where(is_high, HIGH_NOISE, LOW_NOISE), labels)
        return Decision(logits, tf.where(real[:, 0], labels, -1))

    def _decide_all(self, inputs: Any) -> Decision:
        positions, attributes = self.unpack(inputs, "positions", "attributes")
        for name, tensor, size in (
            ("positions", positions, 3),
            ("attributes", attributes, len(self.attributes)),
        ):
            if not tensor.shape.is_compatible_with([None, size]):
                raise ValueError(f"{name} must have shape [N, {size}], got {tensor.shape}")
        positions = tf.ensure_shape(tf.cast(positions, tf.float64), [None, 3])
        attributes = tf.ensure_shape(attributes, [None, len(self.attributes)])
        return self.decide(positions, attributes, self.survey(positions, attributes))

    def _in_units_of(self, metres: float, positions: tf.Tensor) -> tf.Tensor:
        horizontal, vertical = self.units or (1, 1)
        positions = tf.convert_to_tensor(positions, tf.float64)
        return scaled(positions, horizontal / metres, vertical / metres)

    def export(
        self, filepath: Any, format: str = "tf_saved_model", verbose: bool | None = None
    ) -> None:
        """Writes a SavedModel whose `serve(positions, attributes)` gives labels and logits."""
        check_choice("format", format, ["tf_saved_model"])

        def serve(positions: tf.Tensor, attributes: tf.Tensor) -> dict[str, tf.Tensor]:
            return self._decide_all([positions, attributes])._asdict()

        archive = keras.export.ExportArchive()
        archive.track(self)
        signature = [
            tf.TensorSpec((None, 3), tf.float64, "positions"),
            tf.TensorSpec((None, len(self.attributes)), tf.float32, "attributes"),
        ]
        archive.add_endpoint("serve", serve, signature)
        archive.write_out(filepath, verbose=verbose is not False)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "classes": self.classes,
            "attributes": self.attributes,
            "segmenter": keras.saving.serialize_keras_object(self.segmenter),
            "cell_size": self.cell_size,
            "units": self.units,
            "mark_noise": self.mark_noise,
            "provenance": self.provenance,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> "LidarLabeller":
        segmenter = keras.saving.deserialize_keras_object(config["segmenter"], custom_objects)
        return cls(**{**config, "segmenter": segmenter})
