"""Small scans, and the command called in this process, which has TensorFlow loaded."""

import os
import sys
import warnings
from functools import partial

import laspy
import numpy as np
import pyproj
import pytest
from tensorflow.python.framework import config as tf_config

import flexops_command
import tf_flexops as fx
from tf_flexops.segmentation import course

MAP_ORIGIN = np.array([770_500.0, 6_277_500.0, 100.0])
GROUND, TREE, BUILDING, UNKNOWN = 2, 5, 40, 64


def write_tile(path, count, seed=0, side=12):
    """Ground, roofs and crowns, in random order. A tenth of the points have another class."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, side, (2, count))
    roof = (np.abs(x % 12 - 3) < 2) & (np.abs(y % 12 - 6) < 4)
    crown = np.hypot(x % 12 - 9, y % 12 - 6) < 2.5
    z = np.select([roof, crown], [4, rng.uniform(5, 9, count)]) + rng.normal(0, 0.02, count)
    codes = np.select([roof, crown], [BUILDING, TREE], GROUND)

    header = laspy.LasHeader(version="1.4", point_format=7)
    header.offsets, header.scales = MAP_ORIGIN, [0.001] * 3
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["Lambert-93"]'))
    las = laspy.LasData(header)
    las.xyz = np.column_stack([x, y, z]) + MAP_ORIGIN
    las.classification = np.where(rng.random(count) < 0.1, UNKNOWN, codes)
    las.intensity, las.gps_time = rng.integers(0, 4000, count), rng.random(count)
    las.write(path)


def write_las(path, cloud, system=None, *, keys=None, extended=False, scales=(0.001,) * 3):
    """With a coordinate system as WKT, or with GeoTIFF `keys`."""
    header = laspy.LasHeader(version="1.2" if keys else "1.4", point_format=1 if keys else 6)
    header.offsets, header.scales = cloud.positions[0].round(), scales
    las = laspy.LasData(header)
    if system:
        wkt = system if "[" in system else pyproj.CRS(system).to_wkt("WKT1_GDAL")
        record = laspy.vlrs.known.WktCoordinateSystemVlr(wkt)
        las.evlrs = laspy.vlrs.vlrlist.VLRList([record] * extended)
        header.vlrs.extend([record] * (not extended))
    if keys:
        rows = [[1, 1, 0, len(keys)], *([key, 0, 1, value] for key, value in keys.items())]
        header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.uint16(rows).tobytes()))
    las.xyz = cloud.positions
    for name, values in cloud.attributes.items():
        las[name] = values
    las.write(path)
    return path


def changed(cloud, positions=None, **attributes):
    """A copy. An attribute that is None is dropped."""
    kept = {k: v.copy() for k, v in (cloud.attributes | attributes).items() if v is not None}
    return fx.io.PointCloud(np.array(cloud.positions if positions is None else positions), kept)


def use_a_small_network(monkeypatch):
    """Most of a short run goes into tracing, which takes longer with each scale."""
    monkeypatch.setattr(course, "VoxelSegmenter", partial(course.VoxelSegmenter, widths=(16, 16)))


def call(line):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setattr(sys, "argv", ["flexops", *(w.replace("~", " ") for w in line.split())])
        patch.setattr(os, "environ", dict(os.environ))
        warnings.simplefilter("always", UserWarning)
        try:
            return flexops_command.run()
        finally:
            tf_config.disable_op_determinism()  # or later tests would run under it
