"""Large scans, made of copies of real tiles that are laid side by side."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import laspy
import numpy as np


def copies(
    sources: list[laspy.LasData], places: Iterable[np.ndarray], first: int = 0
) -> Iterator[laspy.PackedPointRecord]:
    """The sources in turn, each moved to a place on a square grid."""
    corners = [np.array([las.X.min(), las.Y.min()]) for las in sources]
    pitch = max(max(np.ptp(las.X), np.ptp(las.Y)) for las in sources)
    for index, place in enumerate(places, first):
        records = sources[index % len(sources)].points.copy()
        x, y = corners[0] - corners[index % len(sources)] + pitch * place
        records.X, records.Y = records.X + x, records.Y + y
        yield records


def _square(sources: list[laspy.LasData], points: int) -> Iterator[laspy.PackedPointRecord]:
    """Lays the tiles out in turn on a square grid, until there are about this many points."""
    count = round(points / np.mean([len(las) for las in sources]))
    columns = int(np.ceil(np.sqrt(count)))
    return copies(sources, (np.array(divmod(i, columns)) for i in range(count)))


def mosaic(tiles: list[Path], points: int) -> laspy.LasData:
    sources = [laspy.read(tile) for tile in tiles]
    header = sources[0].header
    records = np.concatenate([copy.array for copy in _square(sources, points)])
    return laspy.LasData(header, laspy.PackedPointRecord(records, header.point_format))


def write_mosaic(tiles: list[Path], points: int, path: Path) -> int:
    """Holds one tile at a time, and returns the number of points."""
    sources = [laspy.read(tile) for tile in tiles]
    with laspy.open(path, "w", header=sources[0].header) as writer:
        for records in _square(sources, points):
            writer.write_points(records)
        return writer.header.point_count
