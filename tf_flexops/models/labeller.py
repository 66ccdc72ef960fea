"""A segmenter together with all that it takes to apply it to a scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, serializable
from tf_flexops.models.segmenter import FlexSegmenter
from tf_flexops.models.terrain import LEVELS, Terrain, survey
from tf_flexops.ops import _arguments as arguments
from tf_flexops.ops._arguments import is_real
from tf_flexops.ops.pooling import global_pool

_FEATURE_LIMIT = 10.0  # standard deviations


@serializable
class LidarLabeller(FlexopsLayer, keras.Model):
    """What `flexops train` saves: it maps one scan, as a file holds it, to logits `[N, classes]`.

    Called on `[positions [N, 3], attributes [N, A]]`, with z up and map coordinates in float64.
    It adds heights above the local ground to the attributes, standardises both, centres the
    positions and applies `segmenter`.

    Args:
        classes: the code of each logit.
        attributes: the name of each column of attributes.
        segmenter: a `FlexSegmenter` with as many classes.
        cell_size: the finest map cell in which it looks for the ground, in the positions' units.
    """

    def __init__(
        self,
        classes: Sequence[int],
        attributes: Sequence[str],
        segmenter: FlexSegmenter,
        cell_size: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # the number of cells depends on the data
        self.classes = tuple(map(int, classes))
        self.attributes = tuple(attributes)
        self.segmenter = segmenter
        self.cell_size = arguments.check_number("cell_size", cell_size)
        if segmenter.num_classes != len(self.classes):
            raise ValueError(
                f"segmenter must have {len(self.classes)} classes, got {segmenter.num_classes}"
            )
        channels = len(self.attributes) + LEVELS
        self.mean, self.deviation = (
            self.add_weight(
                (channels,), start, "float32", trainable=False, autocast=False, name=name
            )
            for name, start in (("mean", "zeros"), ("deviation", "ones"))
        )
        if not segmenter.built:
            segmenter.build([(None, None, 3), (None, None, channels)])
        self.built = True

    def survey(self, positions: tf.Tensor) -> Terrain:
        """The one step that needs the whole scan; the others can take it tile by tile."""
        return survey(positions, self.cell_size)

    def measure(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Terrain) -> tf.Tensor:
        """Each point's features before they are standardised."""
        # The logarithm keeps centimetres visible near the ground, where most classes meet.
        heights = tf.math.log1p(terrain.heights(positions) * (2 / self.cell_size))
        return tf.concat([heights, tf.cast(attributes, tf.float32)], 1)

    def standardize(self, features: tf.Tensor) -> tf.Tensor:
        """A missing value becomes the mean, and a wild one is capped."""
        features = (features - self.mean) / self.deviation
        features = tf.where(tf.math.is_nan(features), 0.0, features)
        return tf.clip_by_value(features, -_FEATURE_LIMIT, _FEATURE_LIMIT)

    def call(self, inputs: Any) -> tf.Tensor:
        positions, attributes = self.unpack(inputs, "positions", "attributes")
        for name, tensor, size in (
            ("positions", positions, 3),
            ("attributes", attributes, len(self.attributes)),
        ):
            if not tensor.shape.is_compatible_with([None, size]):
                raise ValueError(f"{name} must have shape [N, {size}], got {tensor.shape}")
        positions = tf.cast(positions, tf.float64)
        return self.segment(positions, attributes, self.survey(positions))

    def segment(self, positions: tf.Tensor, attributes: tf.Tensor, terrain: Terrain) -> tf.Tensor:
        """The logits of some points of a surveyed scan, whose cells `terrain` lists."""
        features = self.standardize(self.measure(positions, attributes, terrain))
        centre = global_pool(positions, "mean", mask=is_real(positions)[:, 0])
        centred = tf.cast(positions - centre, tf.float32)
        return self.segmenter([centred[tf.newaxis], features[tf.newaxis]])[0]

    def export(
        self, filepath: Any, format: str = "tf_saved_model", verbose: bool | None = None
    ) -> None:
        """Writes a SavedModel whose `serve(positions, attributes)` gives labels and logits."""
        arguments.check_choice("format", format, ["tf_saved_model"])

        def serve(positions: tf.Tensor, attributes: tf.Tensor) -> dict[str, tf.Tensor]:
            logits = self([positions, attributes])
            labels = tf.gather(tf.constant(self.classes, tf.int32), tf.argmax(logits, 1))
            return {"labels": tf.where(is_real(positions)[:, 0], labels, -1), "logits": logits}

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
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> "LidarLabeller":
        segmenter = keras.saving.deserialize_keras_object(config["segmenter"], custom_objects)
        return cls(**{**config, "segmenter": segmenter})
