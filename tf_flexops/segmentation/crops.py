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
    """An endless source of augmented training crops, for training your own network.

    These are the crops that `train` learns from. A crop is a disc on the map with a fixed number
    of points, and it comes with the features that an `fx.models.LidarLabeller` computes.

    Args:
        inputs: A file, a folder, an `fx.io.PointCloud` or a `Labelled`, or a list of these.
        classes: The class codes to learn. By default, these are all the codes that occur, except
            for 0 ("never classified") in LAS files.
        attributes: The names of the attributes to learn from, besides the positions. By default,
            these are the intensity, return numbers and colours that all inputs have.
        label: The name of the attribute that holds the true classes.
        map: A dict that renames the true classes. With `{1: (1, 5)}`, a point of class 1 may be
            predicted as either 1 or 5.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        columns: The names of the columns of text tables, as in `fx.io.read`.
        generated: The share of crops that come from generated scenes, as in `train`.
        distorted: The share of real crops that are bent, roughened and given noise.
        points: The number of points in a crop.
        seed: The seed that fixes the sequence of crops.

    Attributes:
        classes: The class code that each label stands for.
        attributes: The names of the attributes that the features are computed from.
        feature_names: A name for each channel of the features.

    Raises:
        ValueError: If an argument or any input is bad.

    Example:

    >>> cloud = fx.segmentation.generate_scene(seed=3, size=20)
    >>> crops = fx.segmentation.Crops(cloud, points=256)
    >>> (positions, features), labels = next(iter(crops.dataset().batch(2)))
    >>> positions.shape, labels.shape
    (TensorShape([2, 256, 3]), TensorShape([2, 256]))
    >>> features.shape[-1] == len(crops.feature_names)
    True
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
        """Returns the crops as an endless `tf.data.Dataset`.

        Returns:
            A dataset of `((positions [P, 3], features [P, C]), labels [P])`, where P is `points`.
            Positions are in metres, and are NaN for padding and noise. A label is an index into
            `classes`. It is -1 for padding, for noise, and for a point that belongs to none of the
            classes or may belong to several.
        """
        rows = (tf.TensorSpec((self.points, width)) for width in (3, len(self.feature_names)))
        signature = tuple(rows), tf.TensorSpec((self.points,), tf.int32)
        return tf.data.Dataset.from_generator(self.__iter__, output_signature=signature)

    def prepare(self, cloud: Input, *, units: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Computes a network's inputs for a whole cloud, to predict its classes.

        Args:
            cloud: An `fx.io.PointCloud`, or the path of a file.
            units: The units of its coordinates, as in `classify`.

        Returns:
            A tuple of centred float32 positions `[N, 3]` and features `[N, C]`. The features are
            the same as those of a crop, but nothing is augmented.
        """
        scan = Scan.read(cloud, units, self._columns)
        metres = np.where(scan.flagged(self.classes)[:, np.newaxis], np.nan, scan.in_metres())
        piece = Piece(metres, scan.attributes(self.attributes, required=False), np.empty(0))
        positions, features = self._course.cropper.prepare(piece)
        real = positions[np.isfinite(positions).all(axis=1)]
        return (positions - (real.mean(axis=0) if len(real) else 0)).astype(np.float32), features


def augment(
    cloud: Input, seed: int | np.random.Generator = 0, *, units: str | None = None
) -> PointCloud:
    """Returns a randomly changed copy of an airborne scan.

    These are the changes that `train` makes to a distorted crop. The scan may be thinned, cut,
    rotated, stretched, and bent by hills and cliffs. Some points may be moved up or down to become
    noise, and those get the class 7. Intensity and colours get random errors. They and the return
    numbers may also be replaced by NaN, as if they had not been recorded.

    Args:
        cloud: An `fx.io.PointCloud`, or the path of a file.
        seed: An integer seed, or a `np.random.Generator` to draw from.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.

    Returns:
        A new `fx.io.PointCloud`, in metres and near the origin.

    Example:

    >>> cloud = fx.segmentation.generate_scene(size=30)
    >>> changed = fx.segmentation.augment(cloud, seed=1)
    >>> len(changed) <= len(cloud), sorted(changed.attributes) == sorted(cloud.attributes)
    (True, True)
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
