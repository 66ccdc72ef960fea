"""The point clouds that the benchmarks share, all float32."""

import functools
import os
from pathlib import Path

import laspy
import numpy as np
import pypcd4

from benchmarks.mosaics import mosaic

DATA = Path(os.environ.get("FLEXOPS_DATA") or Path(__file__).resolve().parents[2] / "shared/data")
LONE_STAR_RADIUS = 0.1443  # within which its points have 30 neighbours on average


def uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _centred(las: laspy.LasData) -> np.ndarray:
    points = las.xyz
    return np.ascontiguousarray(points - points.mean(axis=0), np.float32)


@functools.cache
def lone_star() -> np.ndarray:
    """A terrestrial scan of 518,862 points, in the file's order."""
    return _centred(laspy.read(DATA / "scans" / "lone-star.laz"))


def shuffled_lone_star() -> np.ndarray:
    return np.random.default_rng(0).permutation(lone_star())


def airborne_tiles() -> list[Path]:
    """Four adjacent tiles of 50 m, with 26 points/m²."""
    corners = "77050_627755", "77050_627760", "77055_627755", "77055_627760"
    return [DATA / "labelled" / f"train_{corner}.laz" for corner in corners]


def airborne_scan(points: int) -> laspy.LasData:
    """At most this many points, and less than half a tile fewer."""
    return mosaic(airborne_tiles(), points)[:points]


def airborne(points: int) -> np.ndarray:
    return _centred(airborne_scan(points))


def _scan(name: str) -> np.ndarray:
    points = pypcd4.PointCloud.from_path(DATA / "scans" / name).numpy(("x", "y", "z"))
    return np.ascontiguousarray(points)


@functools.cache
def room() -> np.ndarray:
    """Half of its points are duplicates."""
    return _scan("room_scan1.pcd")


@functools.cache
def stereo() -> np.ndarray:
    """97,920 of its points are not finite."""
    return _scan("table_scene_mug_stereo_textured.pcd")


def small_batch() -> np.ndarray:
    return uniform(8, 4096, 3)
