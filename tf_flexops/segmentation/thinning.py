"""Keeps as much of a file as a picture of it can show."""

import dataclasses

import numpy as np

from tf_flexops.io import PointCloud
from tf_flexops.segmentation.scans import Scan

_MOST_POINTS = 2_000_000


class Thinned:
    def __init__(self, scan: Scan, count: int) -> None:
        self._scan, self._step = scan, -(-count // _MOST_POINTS) or 1
        self._parts: list[list[np.ndarray]] = []

    def add(self, part: Scan, *columns: np.ndarray) -> None:
        self._parts.append([v[:: self._step].copy() for v in (part.cloud.positions, *columns)])

    def joined(self) -> tuple[Scan, list[np.ndarray]]:
        positions, *columns = map(np.concatenate, zip(*self._parts, strict=True))
        cloud = PointCloud(positions, source=self._scan.cloud.source)
        return dataclasses.replace(self._scan, cloud=cloud), columns
