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
    """Gives each point of a cloud a class, and leaves the cloud as it is.

    >>> from tf_flexops.segmentation import generate_scene
    >>> scene = generate_scene(size=30)
    >>> codes, confidence = classify(scene)
    >>> codes.shape == confidence.shape == (len(scene),)
    True

    Args:
        cloud: a `PointCloud` with z up, or the path of one.
        model: a `LidarLabeller` or its path; by default the built-in one.
        units: "metre", "foot", "us-foot" or "degree", or two as in "metre,foot" for other units
            in z. By default they are those of the coordinate system, or else metres.
        keep: classes whose points stay as they are, as withheld points and known noise always do.
        tile_points: the most points to label in one pass, not counting the tiles' overlap.

    Returns:
        int32 codes and float32 confidences. A point that stays as it is, or is marked as noise, has
        the confidence 1. One with no finite position has the code 0 and the confidence 0.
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
