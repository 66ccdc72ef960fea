"""The crops and the augmentation of `train`, for training other networks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.io import PointCloud
from tf_flexops.models.labeller import LOW_NOISE
from tf_flexops.ops._options import check_positive_int
from tf_flexops.segmentation import dataset
from tf_flexops.segmentation.augmentation import DISTORTED, Piece, vary
from tf_flexops.segmentation.course import DISTORTED_SHARE, Course
from tf_flexops.segmentation.cropping import POINTS_PER_CROP
from tf_flexops.segmentation.inputs import summary_of
from tf_flexops.segmentation.scans import LABEL, USUAL_ATTRIBUTES, Input, Scan, usable_rows
from tf_flexops.segmentation.sources import Reader, labelled
from tf_flexops.segmentation.targets import ClassMap


class Crops:
    """An endless source of augmented crops of labelled clouds, as `train` draws them.

    Args:
        inputs, classes, attributes, label, map, units, columns, generated, distorted: as in
            `train`, except that a bad input is an error at once.
        points: the size of a crop, which is a disc on the map.
        seed: fixes the sequence of crops.

    Attributes:
        classes: the class code of each label.
        attributes: those that the features are made of.
        feature_names: a name for each channel of the features.
    """

    def __init__(
        self,
        inputs: Any,
        *,
        classes: Sequence[int] | None = None,
        attributes: Sequence[str] | None = None,
        label: str = LABEL,
        map: ClassMap | None = None,
        units: str | None = None,
        columns: Sequence[str] | None = None,
        generated: float = 0.0,
        distorted: float = DISTORTED_SHARE,
        points: int = POINTS_PER_CROP,
        seed: int = 0,
    ) -> None:
        self.points = check_positive_int("points", points)
        reader = Reader(label, map, units, columns, attributes)
        material = dataset.gather(reader, labelled(inputs), (), classes, attributes)
        if material.failures:
            raise ValueError(summary_of(material.failures))
        self.classes, self.attributes = material.classes, tuple(material.attributes)
        self._columns = columns
        rng = np.random.default_rng(seed)
        self._course = Course(
            material.training,
            None,
            self.classes,
            self.attributes,
            rng,
            generated=generated,
            distorted=distorted,
            crop_points=points,
        )
        self.feature_names = self._course.model.feature_names

    def __iter__(self) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray]]:
        for positions, features, labels in self._course.crops():
            counts = (labels < len(self.classes)) & np.isfinite(positions[:, 0])
            yield (positions, features), np.where(counts, labels, -1)

    def dataset(self) -> tf.data.Dataset:
        """Elements are `((positions [P, 3], features [P, C]), labels [P])`, in metres.

        Padding and noise have NaN positions. A label is an index into `classes`, or -1 for
        padding, noise, and points of no class or of several.
        """
        rows = (tf.TensorSpec((self.points, width)) for width in (3, len(self.feature_names)))
        signature = tuple(rows), tf.TensorSpec((self.points,), tf.int32)
        return tf.data.Dataset.from_generator(self.__iter__, output_signature=signature)

    def prepare(self, cloud: Input, *, units: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A whole cloud's centred positions `[N, 3]` and features `[N, C]`, as a crop has them."""
        scan = Scan.read(cloud, units, self._columns)
        metres = np.where(scan.flagged(self.classes)[:, np.newaxis], np.nan, scan.in_metres())
        piece = Piece(metres, scan.attributes(self.attributes, required=False), np.empty(0))
        positions, features = self._course.cropper.prepare(piece)
        real = positions[np.isfinite(positions).all(axis=1)]
        return (positions - (real.mean(axis=0) if len(real) else 0)).astype(np.float32), features


def augment(
    cloud: Input, seed: int | np.random.Generator = 0, *, units: str | None = None
) -> PointCloud:
    """A randomly changed copy of an airborne scan, in metres about the origin.

    It may be thinned, cut, turned, stretched, and bent by hills and cliffs. Points that are moved
    to become noise get the class 7. Intensity and colours are blurred, and they or the return
    numbers may become NaN, as if they had not been recorded.

    >>> from tf_flexops.segmentation import generate_scene
    >>> scene = generate_scene(size=30)
    >>> len(augment(scene, seed=1)) <= len(scene)
    True
    """
    scan = Scan.read(cloud, units)
    metres = scan.in_metres()
    usable = np.flatnonzero(usable_rows(metres))
    if not len(usable):
        raise ValueError(f"{scan.path} has no point with a position")
    names = [stored for name in USUAL_ATTRIBUTES if (stored := scan.stored_name(name))]
    whole = Piece(metres, scan.attributes(names), np.zeros(len(metres), np.int32))
    varied, rows = vary(whole.of(usable), names, np.random.default_rng(seed), 1.0, DISTORTED)
    attributes = {name: values[usable[rows]] for name, values in scan.cloud.attributes.items()}
    if label := scan.stored_name(LABEL):
        attributes[label][varied.labels < 0] = LOW_NOISE
    return PointCloud(
        varied.positions, attributes | dict(zip(names, varied.attributes.T, strict=True))
    )
