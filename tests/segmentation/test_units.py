"""Units from coordinate systems as programs write them."""

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.segmentation.helpers import write_las
from tf_flexops.segmentation.scans import Scan

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NESTED = pyproj.CRS(26915).to_wkt("WKT1_ESRI")[:-1] + ',VERTCS["NAVD88",VDATUM["N"],UNIT[%s]]]'
CLOUD = fx.io.PointCloud([[10.0, 50, 3], [10.002, 50.001, 4]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "metre"),
        ({"system": "EPSG:2154"}, "metre"),
        ({"system": "EPSG:2263"}, "us-foot"),
        ({"system": "EPSG:2992"}, "foot"),
        ({"system": "EPSG:2263", "extended": True}, "us-foot"),
        ({"system": "EPSG:26915+6360"}, "metre, with z in us-foot"),
        ({"system": "EPSG:2263+5703"}, "us-foot, with z in metre"),
        ({"system": NESTED % '"US survey foot",1.0'}, "metre, with z in us-foot"),
        ({"system": NESTED % '"Foot",0.3048'}, "metre, with z in foot"),
        ({"system": "EPSG:4326"}, "degree, with z in metre"),
        ({"system": "EPSG:4269+8228"}, "degree, with z in foot"),
        ({"keys": {1024: 1, 3072: 2263}}, "us-foot"),
        ({"keys": {1024: 1, 3072: 32104, 3076: 9003}}, "us-foot"),
        ({"keys": {1024: 1, 3072: 32767, 2048: 4269, 3076: 9002}}, "foot"),
        ({"keys": {1024: 1, 3072: 26915, 4099: 9002}}, "metre, with z in foot"),
        ({"keys": {1024: 1, 3072: 26915, 4096: 6360}}, "metre, with z in us-foot"),
        ({"keys": {1024: 2, 2048: 4326}}, "degree, with z in metre"),
        ({"keys": {1024: 2, 2048: 32767}}, "degree, with z in metre"),
    ],
)
def test_units_of_a_coordinate_system(tmp_path, options, expected):
    path = write_las(tmp_path / "a.las", CLOUD, **options)
    facts = fx.segmentation.info(path)
    assert facts["units"] == expected
    assert facts["units_origin"].startswith("from the coordinate" if options else "assumed")
    assert fx.segmentation.info(path, units="foot,metre")["units"] == "foot, with z in metre"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("formats/epsg_4326.las", "degree, with z in metre"),
        ("formats/simple.copc.laz", "metre, with z in us-foot"),
        ("formats/1_4_w_evlr.laz", "us-foot"),
        ("surveys/validate/us_nebraska_feet.las", "us-foot"),
    ],
)
def test_units_of_real_files(data, name, expected):
    assert fx.segmentation.info(data / name)["units"] == expected


@pytest.mark.parametrize(("system", "scale"), [("EPSG:4326", 1e-9), ("EPSG:3857", 1e-3)])
def test_angles_and_mercator_become_true_metres(tmp_path, system, scale):
    longitudes, latitudes, z = CLOUD.positions.T
    plan = pyproj.Transformer.from_crs(4326, system, always_xy=True).transform(
        longitudes, latitudes
    )
    cloud = fx.io.PointCloud(np.column_stack([*plan, z]))
    metres = Scan.read(write_las(tmp_path / "a.las", cloud, system, scales=[scale] * 3)).in_metres()
    expected = pyproj.Geod(ellps="WGS84").line_length(longitudes, latitudes)
    assert_allclose(np.linalg.norm((metres[1] - metres[0])[:2]), expected, rtol=0.006)
    assert_allclose(metres[:, 2], z)


def test_what_cannot_be_used_is_named(tmp_path, rng):
    with pytest.warns(UserWarning, match=r"a\.las: its coordinates are geocentric"):
        assert (
            fx.segmentation.info(write_las(tmp_path / "a.las", CLOUD, "EPSG:4978"))["points"] == 2
        )
    with pytest.raises(ValueError, match="geocentric"):
        fx.segmentation.classify(tmp_path / "a.las")
    for keys, doubt in [
        ({4096: 5703}, "implies metres in z only"),
        ({3076: 9001}, "also says metre"),
    ]:
        with pytest.warns(UserWarning, match=f"{doubt}.*--units"):
            fx.segmentation.info(write_las(tmp_path / "c.las", CLOUD, keys={3072: 2263} | keys))
    with pytest.warns(UserWarning, match=r"system of .*b\.las cannot be read"):
        fx.segmentation.info(write_las(tmp_path / "b.las", CLOUD, 'PROJCS["cut",UNIT["foo'))
    with pytest.warns(UserWarning, match="look like degrees"):
        fx.segmentation.info(fx.io.PointCloud(rng.random((99, 3)) * [1e-3, 1e-3, 20] + [3, 43, 0]))
