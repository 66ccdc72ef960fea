"""Labels files of any size, each in the light of the files around it."""

import collections
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_flexops.io import PointCloud
from tf_flexops.io._values import blocks
from tf_flexops.io.replacing import explained
from tf_flexops.io.streaming import Stream, open_stream, stated_corners
from tf_flexops.models import LidarLabeller
from tf_flexops.ops._options import check_positive_int
from tf_flexops.segmentation.boxes import box_of, gaps
from tf_flexops.segmentation.context import Surroundings, belong_together
from tf_flexops.segmentation.labelling import Job, label_points
from tf_flexops.segmentation.layout import Extent
from tf_flexops.segmentation.mismatch import warn_of_differences
from tf_flexops.segmentation.scans import LABEL, Input, Scan, is_path, usable_rows
from tf_flexops.segmentation.shelf import Shelf, ShelfError
from tf_flexops.segmentation.spool import Spool, ground_cell
from tf_flexops.segmentation.targets import check_codes
from tf_flexops.segmentation.tiles import TILE_POINTS, Labels
from tf_flexops.segmentation.units import Units, parse

REGION_POINTS = 2_000_000  # in memory at once, not counting those around them
WHOLE_POINTS = 6_000_000  # of a file that is read only once, and needs no regions if it is alone
_MOST_SPOOLS, _MOST_SPOOLED_BYTES = 256, 8 << 30
# This many others on a file's ground make it a frame of a sequence, and no tile of a map.
_STACK = 3
_BOUNDS_SLACK = 0.05  # of a file's width
_LABEL = np.dtype([("code", np.int32), ("confidence", np.float32)])

# None for a file that is no part of a survey.
Neighbors = Sequence[Path] | None


@dataclasses.dataclass
class Options:
    units: str | None = None
    columns: Sequence[str] | None = None
    keep: Iterable[int] = ()
    label: str = LABEL
    tile_points: int = TILE_POINTS

    def __post_init__(self) -> None:
        if self.units is not None:
            parse(self.units)
        self.keep = check_codes("keep", self.keep)
        self.tile_points = check_positive_int("tile_points", self.tile_points)


@dataclasses.dataclass
class OpenFile:
    """`job` is that of the stream's head, so the mistakes that it finds have been found."""

    stream: Stream
    job: Job
    # Where its labels are, if it was labelled in regions.
    store: "LabelStore | None" = None

    @property
    def is_whole(self) -> bool:
        return len(self.stream.head) == self.stream.count


class LabelStore:
    """A file's labels, on disk. They are mapped anew for each use, which leaves none in memory."""

    def __init__(self, count: int) -> None:
        self._shelf = Shelf()
        for rows in blocks(count):
            self._shelf.append(np.zeros(rows.stop - rows.start, _LABEL))

    def put(self, rows: np.ndarray, labels: Labels) -> None:
        for whole, part in zip(self.all(), labels, strict=True):
            whole[rows] = part

    def all(self) -> Labels:
        records = np.asarray(np.memmap(self._shelf.file, _LABEL, "r+"))
        return Labels(records["code"], records["confidence"])


class FileLabeller:
    """One model at work on one survey. It keeps the files that it read last, for the next ones."""

    def __init__(self, model: LidarLabeller, options: Options) -> None:
        self.model, self.options = model, options
        self._region_points = max(REGION_POINTS, options.tile_points)
        self._whole_points = max(WHOLE_POINTS, options.tile_points)
        self._spools: collections.OrderedDict[tuple[Path, Units], Spool] = collections.OrderedDict()

    def extent(self, path: Path) -> Extent | None:
        """From the header if it has bounds, and else from the points."""
        cloud = stated_corners(path)
        if cloud is None:
            stream = self._stream(path)
            boxes = [box_of(p.positions[usable_rows(p.positions)]) for p in stream.parts()]
            if not np.isfinite(corners := np.concatenate(boxes)).any():
                return None
            corners = box_of(corners[np.isfinite(corners[:, 0])])
            cloud = PointCloud(np.pad(corners, [(0, 0), (0, 1)]), source=stream.head.source)
        units = Scan(path, cloud, self.options.units).units if self.model.is_robust else Units()
        step = 1e-3
        probes = cloud.positions.mean(axis=0) + step * np.eye(3)
        x, y, middle = units.to_metres(probes)[:, :2]
        stretch = float(np.hypot(*(x - middle))) / step, float(np.hypot(*(y - middle))) / step
        return Extent(cloud.positions[:, :2], stretch, str(units))

    def open(self, source: Input) -> OpenFile:
        if is_path(source):
            stream = open_stream(Path(source), self.options.columns, self._whole_points)
            scan = Scan(Path(source), stream.head, self.options.units)
        else:
            stream = Stream((scan := Scan.read(source, self.options.units)).cloud)
        return OpenFile(stream, self._job(scan, self.options.keep))

    def label(self, file: OpenFile, neighbors: Neighbors) -> Iterator[tuple[Job, Labels]]:
        """Each part of the file with its labels. The long work is done before this returns."""
        if neighbors is not None:
            _warn_of_wrong_bounds(file.job.scan)
        is_small = file.stream.count <= self._whole_points
        if not file.stream.count or (is_small and not neighbors):
            return iter([(file.job, file.job.run())])
        scan = file.job.scan
        with explained("use", scan.path):
            frame = scan.units.anchored(scan.cloud.positions) if self.model.is_robust else Units()
        own = self._spool(scan.path, frame, file.stream)
        others = self._neighbors(scan.path, own, neighbors or (), frame)
        if is_small and not others:
            return iter([(file.job, file.job.run())])

        surroundings = Surroundings(self.model, [own, *others])
        store = file.store = LabelStore(file.stream.count)
        for index, region in enumerate(own.regions(self._region_points)):
            points = region["position"], region["attributes"]
            if index == 0:
                warn_of_differences(scan, self.model, *points)
            context = surroundings.of(region)
            labels = label_points(self.model, *points, self.options.tile_points, context)
            store.put(region["row"], labels)
        return self._finished(file, frame, store)

    def _finished(
        self, file: OpenFile, frame: Units, store: LabelStore
    ) -> Iterator[tuple[Job, Labels]]:
        scan, start = file.job.scan, 0
        keep = self.options.keep if scan.stored_name(LABEL) else ()  # it has warned once
        for job in self._jobs(scan.path, file.stream, frame, keep):
            rows = slice(start, start := start + len(job.scan.cloud))
            finished = job.finish(Labels(*(values[rows] for values in store.all())))  # in place
            yield job, Labels(*map(np.array, finished))

    def _neighbors(
        self, path: Path, own: Spool, neighbors: Sequence[Path], frame: Units
    ) -> list[Spool]:
        spools, strangers = [], 0
        for neighbor in neighbors:
            try:
                spool = self._spool(neighbor, frame)
            except ShelfError:
                raise
            except ValueError as error:
                warnings.warn(
                    f"{path} is labelled without a neighbour, so its edge may be worse unless it "
                    f"is done again once that is mended: {error}",
                    stacklevel=2,
                )
                continue
            if belong_together(own, spool, ground_cell(self.model)):
                spools.append(spool)
            elif (strangers := strangers + 1) == _STACK:
                return []
        return spools

    def _spool(self, path: Path, frame: Units, stream: Stream | None = None) -> Spool:
        spool = self._spools.pop((path, frame), None)
        if spool is None:
            spool = Spool(self.model, self._jobs(path, stream or self._stream(path), frame, ()))
        self._spools[path, frame] = spool
        while (
            len(self._spools) > _MOST_SPOOLS
            or sum(kept.shelf.size for kept in self._spools.values()) > _MOST_SPOOLED_BYTES
        ):
            self._spools.popitem(last=False)
        return spool

    def _stream(self, path: Path) -> Stream:
        return open_stream(path, self.options.columns, self._region_points)

    def _jobs(self, path: Path, stream: Stream, frame: Units, keep: Iterable[int]) -> Iterator[Job]:
        return (self._job(Scan(path, part, frame=frame), keep) for part in stream.parts())

    def _job(self, scan: Scan, keep: Iterable[int]) -> Job:
        return Job(scan, self.model, keep, self.options.tile_points, self.options.label)


def _warn_of_wrong_bounds(scan: Scan) -> None:
    """The files of a survey find each other by the bounds in their headers."""
    if not (scan.is_las and len(scan.cloud) and (stated := stated_corners(scan.path))):
        return
    box, positions = stated.positions[:, :2], scan.cloud.positions
    if gaps(positions, positions, box).max() > _BOUNDS_SLACK * np.ptp(box, axis=0).max():
        warnings.warn(
            f"points of {scan.path} lie outside the bounds in its header, so it may have missed "
            "its neighbours, and they it",
            stacklevel=2,
        )
