"""Writes the classified copy of one file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_flexops import io
from tf_flexops.io.streaming import write_parts
from tf_flexops.segmentation.labelling import Job
from tf_flexops.segmentation.scanfiles import FileLabeller, LabelStore
from tf_flexops.segmentation.scans import LABEL, Input, Scan
from tf_flexops.segmentation.thinning import Thinned
from tf_flexops.segmentation.tiles import Labels

CONFIDENCE = "confidence"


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
    neighbors: Sequence[Path],
    request: Request,
    announce: Callable[[Scan], None] = lambda _: None,
) -> Written:
    """`announce` is called once no mistake has been found, before the long work."""
    file = labeller.open(source)
    count, scan, kept = file.stream.count, file.job.scan, 0
    # A LAS file may have a field named "confidence", for whole numbers.
    doubt = np.full(len(scan.cloud), 0.5, np.float32) if request.confidence else None
    io.check_writable(request.out, _with(scan, None, doubt), file.job.possible_codes)
    announce(scan)

    labelled = labeller.label(file, neighbors)
    store = LabelStore(count) if request.wants_labels and not file.is_whole else None
    thinned = Thinned(scan, count) if request.wants_picture else None
    labels = None

    def parts() -> Iterator[io.PointCloud]:
        nonlocal kept, labels
        start = 0
        for job, labels in labelled:
            kept += len(job.kept_codes)
            if store:
                store.put(slice(start, start := start + len(labels.codes)), labels)
            if thinned:
                thinned.add(job.scan, labels.codes)
            yield _classified(job, labels, request.confidence)

    write_parts(request.out, parts(), count)
    png = None
    if thinned:
        from tf_flexops.segmentation import picture  # Matplotlib is slow to load

        drawn, (codes,) = thinned.joined()
        png = picture.of_classes(drawn, codes, labeller.model, count)
    wanted = (store.all() if store else labels) if request.wants_labels else None
    return Written(count, kept, wanted, png)


def _classified(job: Job, labels: Labels, confidence: bool) -> io.PointCloud:
    codes = labels.codes.astype(np.min_scalar_type(max(job.possible_codes)))
    return _with(job.scan, codes, labels.confidence if confidence else None)


def _with(scan: Scan, codes: np.ndarray | None, confidence: np.ndarray | None) -> io.PointCloud:
    """The scan's cloud without its old classes, and with those of the two that are given."""
    replaced = {
        scan.stored_name(LABEL),
        None if confidence is None else scan.stored_name(CONFIDENCE),
    }
    attributes = {name: v for name, v in scan.cloud.attributes.items() if name not in replaced}
    for name, values in ((CONFIDENCE, confidence), (LABEL, codes)):
        if values is not None:
            attributes[name] = values
    return io.PointCloud(scan.cloud.positions, attributes, scan.cloud.source)
