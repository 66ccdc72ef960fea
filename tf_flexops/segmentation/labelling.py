"""Classifies a cloud in memory."""

import warnings
from collections.abc import Iterable

import numpy as np

from tf_flexops.models import LidarLabeller
from tf_flexops.models.labeller import HIGH_NOISE, LOW_NOISE
from tf_flexops.ops._options import check_positive_int
from tf_flexops.segmentation import storage
from tf_flexops.segmentation.mismatch import warn_of_differences
from tf_flexops.segmentation.scans import LABEL, NEVER_CLASSIFIED, Input, Scan
from tf_flexops.segmentation.targets import check_codes
from tf_flexops.segmentation.tiles import TILE_POINTS, Context, Labels, predictor_of


def classify(
    cloud: Input,
    model: storage.Model = None,
    *,
    units: str | None = None,
    keep: Iterable[int] = (),
    tile_points: int = TILE_POINTS,
) -> Labels:
    """Predicts a class for each point of a cloud, without changing the cloud.

    Args:
        cloud: An `fx.io.PointCloud` whose z axis points up, or the path of a file.
        model: An `fx.models.LidarLabeller`, the path of one, or `None` for the built-in model.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        keep: Class codes whose points keep their class. Points that are flagged as withheld or
            as noise always keep theirs.
        tile_points: The largest number of points that the network labels in one pass. A larger
            cloud is cut into overlapping tiles, and the overlap does not count towards the limit.

    Returns:
        `Labels(codes, confidence)`, two arrays of shape `[N]`. A point that keeps its class or is
        marked as noise has the confidence 1. A point with no finite position has the code 0 and
        the confidence 0.

    Example:

    >>> cloud = fx.segmentation.generate_scene(seed=3, size=20)
    >>> codes, confidence = fx.segmentation.classify(cloud)
    >>> codes.shape == confidence.shape == (len(cloud),)
    True
    >>> ground = cloud.positions[(codes == 2) & (confidence > 0.9)]
    """
    job = Job(Scan.read(cloud, units), storage.as_model(model), keep, tile_points)
    return job.run()


class Job:
    """One scan for one model. Making it finds every mistake, so `run` is the only long part."""

    def __init__(
        self,
        scan: Scan,
        model: LidarLabeller,
        keep: Iterable[int],
        tile_points: int,
        label: str = LABEL,
    ) -> None:
        self.scan, self.model = scan, model
        self.tile_points = check_positive_int("tile_points", tile_points)
        keep = check_codes("keep", keep)
        self.attributes = scan.attributes(model.attributes, required=not model.is_robust)
        self.metres = scan.in_metres() if model.is_robust else scan.cloud.positions
        self.flagged = self.kept = scan.flagged(model.classes, label)
        self.kept_codes = np.full(self.kept.sum(), NEVER_CLASSIFIED)
        if scan.stored_name(LABEL):
            self.kept = self.flagged | np.isin(scan.column(LABEL), keep)
            self.kept_codes = np.nan_to_num(scan.column(LABEL)[self.kept]).astype(np.int32)
        elif keep:
            warnings.warn(
                f"{scan.path} has no {LABEL!r}, so there is nothing to keep", stacklevel=3
            )

    @property
    def possible_codes(self) -> list[int]:
        noise = [LOW_NOISE, HIGH_NOISE] * self.model.mark_noise
        return [*self.model.classes, *noise, *np.unique(self.kept_codes).tolist()]

    @property
    def visible(self) -> np.ndarray:
        """The positions in metres, with NaN for the points that the model must not see."""
        if not self.flagged.any():
            return self.metres
        return np.where(self.flagged[:, np.newaxis], np.nan, self.metres)

    def run(self) -> Labels:
        positions = self.visible
        warn_of_differences(self.scan, self.model, positions, self.attributes)
        return self.finish(label_points(self.model, positions, self.attributes, self.tile_points))

    def finish(self, labels: Labels) -> Labels:
        labels.codes[labels.codes < 0] = NEVER_CLASSIFIED
        labels.codes[self.kept], labels.confidence[self.kept] = self.kept_codes, 1
        return labels


def label_points(
    model: LidarLabeller,
    metres: np.ndarray,
    attributes: np.ndarray,
    tile_points: int,
    context: Context | None = None,
) -> Labels:
    positions = metres
    if model.units not in (None, (1, 1)):
        units = np.repeat(model.units, [2, 1])
        positions = metres / units
        if context is not None:
            context = context._replace(
                positions=context.positions / units, ground=context.ground / units
            )
    return predictor_of(model)(positions, attributes, tile_points, context)
