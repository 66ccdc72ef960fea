"""Writes the classified copy of one file."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_flexops import io
from tf_flexops.io._values import first_misfit
from tf_flexops.io.streaming import is_las, write_parts
from tf_flexops.segmentation.scanfiles import FileLabeller, Neighbors
from tf_flexops.segmentation.scans import LABEL, Input, Scan
from tf_flexops.segmentation.thinning import Thinned
from tf_flexops.segmentation.tiles import Labels

CONFIDENCE = "confidence"
_INTENSITY, _RAW_INTENSITY = "intensity", "raw_intensity"


class Request(NamedTuple):
    out: Path
    confidence: bool
    wants_labels: bool = False
    wants_picture: bool = False


class Written(NamedTuple):
    points: int
    kept: int
    labels: Labels | None
    picture: bytes | None


def write_result(
    labeller: FileLabeller,
    source: Input,
    neighbors: Neighbors,
    request: Request,
    announce: Callable[[Scan], None] = lambda _: None,
) -> Written:
    """`announce` is called once no mistake has been found, before the long work."""
    file = labeller.open(source)
    count, scan, kept = file.stream.count, file.job.scan, 0
    renamed = _renamed_for(request.out, scan)
    # A LAS file may have a field named "confidence", for whole numbers.
    doubt = np.full(len(scan.cloud), 0.5, np.float32) if request.confidence else None
    io.check_writable(request.out, _with(scan, renamed, None, doubt), file.job.possible_codes)
    announce(scan)

    labelled = labeller.label(file, neighbors)
    thinned = Thinned(scan, count) if request.wants_picture else None
    labels = None

    def parts() -> Iterator[io.PointCloud]:
        nonlocal kept, labels
        for job, labels in labelled:
            kept += len(job.kept_codes)
            if thinned:
                thinned.add(job.scan, labels.codes)
            codes = labels.codes.astype(np.min_scalar_type(max(job.possible_codes)))
            yield _with(job.scan, renamed, codes, labels.confidence if request.confidence else None)

    write_parts(request.out, parts(), count)
    png = None
    if thinned:
        from tf_flexops.segmentation import picture  # Matplotlib is slow to load

        drawn, (codes,) = thinned.joined()
        png = picture.of_classes(drawn, codes, labeller.model, count)
    wanted = (file.store.all() if file.store else labels) if request.wants_labels else None
    return Written(count, kept, wanted, png)


def _renamed_for(out: Path, scan: Scan) -> dict[str, str]:
    """Many scanners give intensities from 0 to 1, or below 0, which LAS's field cannot hold."""
    values = scan.cloud.attributes.get(_INTENSITY)
    if not is_las(out) or values is None or _RAW_INTENSITY in scan.cloud.attributes:
        return {}
    if (misfit := first_misfit(values, np.uint16)) is None:
        return {}
    warnings.warn(
        f"LAS has no intensity {misfit:g}, so {out} has the intensities as {_RAW_INTENSITY!r}",
        stacklevel=3,
    )
    return {_INTENSITY: _RAW_INTENSITY}


def _with(
    scan: Scan, renamed: dict[str, str], codes: np.ndarray | None, confidence: np.ndarray | None
) -> io.PointCloud:
    """The scan's cloud without its old classes, and with those of the two that are given."""
    replaced = {
        scan.stored_name(LABEL),
        None if confidence is None else scan.stored_name(CONFIDENCE),
    }
    attributes = {
        renamed.get(name, name): values
        for name, values in scan.cloud.attributes.items()
        if name not in replaced
    }
    for name, values in ((CONFIDENCE, confidence), (LABEL, codes)):
        if values is not None:
            attributes[name] = values
    return io.PointCloud(scan.cloud.positions, attributes, scan.cloud.source)
