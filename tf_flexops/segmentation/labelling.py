"""Classifies a cloud, and writes a classified copy of a file."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tf_flexops import io
from tf_flexops.io.files import PathLike
from tf_flexops.models import LidarLabeller
from tf_flexops.models.labeller import HIGH_NOISE, LOW_NOISE
from tf_flexops.ops._arguments import check_positive_int
from tf_flexops.segmentation import devices, storage
from tf_flexops.segmentation.mismatch import warn_of_differences
from tf_flexops.segmentation.scans import LABEL, NEVER_CLASSIFIED, Input, Scan, listed
from tf_flexops.segmentation.targets import check_codes
from tf_flexops.segmentation.tiles import TILE_POINTS, Labels, predictor_of

CONFIDENCE = "confidence"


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


def predict(
    inputs: Any,
    out: PathLike,
    model: storage.Model = None,
    *,
    units: str | None = None,
    keep: Iterable[int] = (),
    confidence: bool = False,
    plot: PathLike | None = None,
    tile_points: int = TILE_POINTS,
    verbose: bool = False,
) -> Labels:
    """Does what `flexops predict` does, and returns the labels that it wrote.

    Args:
        inputs: a path or a `PointCloud`.
        out: the file to write: the input, with a new classification.
        model, units, keep, tile_points: as in `classify`.
        confidence: adds the float32 attribute "confidence".
        plot: a PNG file to draw the result in.
        verbose: prints what the command prints.
    """
    if len(inputs := listed(inputs)) != 1:
        raise ValueError(f"inputs must be one file or cloud, got {len(inputs)}")
    io.check_writable(out)
    if plot is not None:
        storage.check_output(plot := Path(plot), ".png")
    device = devices.describe()
    labeller, scan = storage.as_model(model), Scan.read(inputs[0], units)
    job = Job(scan, labeller, keep, tile_points)
    replaced = {scan.stored_name(LABEL), scan.stored_name(CONFIDENCE) if confidence else None}
    attributes = {name: v for name, v in scan.cloud.attributes.items() if name not in replaced}
    result = io.PointCloud(scan.cloud.positions, attributes, scan.cloud.source)
    if confidence:  # a LAS file may have a field of that name, for whole numbers
        result.attributes[CONFIDENCE] = np.full(len(result), 0.5, np.float32)
    io.check_writable(out, result, job.possible_codes)
    if verbose:
        print(f"Device: {device}", flush=True)
        if labeller.is_robust:
            print(f"Units: {scan.units} ({scan.units.origin})", flush=True)

    labels = job.run()
    result.attributes[LABEL] = labels.codes.astype(np.min_scalar_type(max(job.possible_codes)))
    if confidence:
        result.attributes[CONFIDENCE] = labels.confidence
    io.write(out, result)
    if verbose:
        kept = f", of which {len(job.kept_codes):,} kept their class" * bool(len(job.kept_codes))
        print(f"Wrote {len(result):,} classified points to {out}{kept}.")
    if plot is not None:
        from tf_flexops.segmentation import picture  # Matplotlib is slow to load

        storage.write_bytes(plot, picture.of_classes(scan, labels.codes, labeller))
        if verbose:
            print(f"Drew {plot}.")
    return labels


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

    def run(self) -> Labels:
        positions = self.metres
        if self.flagged.any():
            positions = np.where(self.flagged[:, np.newaxis], np.nan, positions)
        warn_of_differences(self.scan, self.model, positions, self.attributes)
        if self.model.units not in (None, (1, 1)):
            positions = positions / np.repeat(self.model.units, [2, 1])
        labels = predictor_of(self.model)(positions, self.attributes, self.tile_points)
        labels.codes[labels.codes < 0] = NEVER_CLASSIFIED
        labels.codes[self.kept], labels.confidence[self.kept] = self.kept_codes, 1
        return labels
