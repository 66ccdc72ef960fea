"""Finds the units of a cloud's coordinates, and converts them to metres."""

import re
import struct
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tf_flexops.io import PointCloud

METRES = {"metre": 1.0, "foot": 0.3048, "us-foot": 1200 / 3937}
DEGREE = "degree"
_PROJECTION_RECORDS = b"LASF_Projection"
_WKT, _GEO_KEYS = 2112, 34735
# GeoTIFF's keys.
_MODEL, _GEOGRAPHIC, _PROJECTED, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL, _VERTICAL_UNIT = 4096, 4099
_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 2, 3
_NOT_UPRIGHT = "its coordinates are geocentric, so z is not up; project it first"


@dataclass(frozen=True)
class Units:
    """Metres in one unit of x and y, or degrees if they are `angular`, and metres in one of z."""

    horizontal: float = 1.0
    vertical: float = 1.0
    angular: bool = False
    # Mercator's metres are true only on the equator.
    mercator: Any = None
    origin: str = "assumed, since no coordinate system names them"
    meridian: int | None = None  # about which degrees are projected

    def __str__(self) -> str:
        plan = DEGREE if self.angular else unit_name(self.horizontal)
        height = unit_name(self.vertical)
        return plan if plan == height else f"{plan}, with z in {height}"

    def anchored(self, positions: np.ndarray) -> "Units":
        """Fixes the conversion that suits these positions, so that others can be given the same."""
        depends_on_place = self.mercator is not None or (self.angular and self.meridian is None)
        if not depends_on_place or (middle := _middle(positions)) is None:
            return self
        if self.angular:
            return replace(self, meridian=_meridian(middle * self.horizontal))
        scale = self.mercator.get_factors(*self.mercator(*middle, inverse=True)).parallel_scale
        # Rounded, so that the tiles of a survey share it.
        scale = round(scale, 2) if np.isfinite(scale) else 1
        return replace(self, horizontal=self.horizontal / scale, mercator=None)

    def to_metres(self, positions: np.ndarray) -> np.ndarray:
        units = self.anchored(positions)
        factors = np.array([units.horizontal, units.horizontal, units.vertical])
        scaled = positions if np.all(factors == 1) else positions * factors
        return scaled if units.meridian is None else _project(scaled, units.meridian)


def unit_name(metres: float) -> str:
    named = (name for name, size in METRES.items() if abs(size / metres - 1) < 1e-7)
    return next(named, f"{metres:g} m")


def parse(text: str) -> Units:
    """Reads one unit, or the horizontal and the vertical one with a comma between them."""
    plan, _, height = str(text).partition(",")
    height = height or ("metre" if plan == DEGREE else plan)
    if plan not in (*METRES, DEGREE) or height not in METRES:
        raise ValueError(
            f"units must be {', '.join(METRES)} or {DEGREE}, or two of them as in metre,foot for "
            f"other units in z; got {text!r}"
        )
    return Units(METRES.get(plan, 1.0), METRES[height], plan == DEGREE, origin="as given")


def units_of(cloud: PointCloud, name: str) -> Units:
    """From a LAS file's coordinate system. Where that gives no unit for z, it has that of x."""
    records = {
        record.number: record.data
        for record in (*getattr(cloud.source, "vlrs", ()), *getattr(cloud.source, "evlrs", ()))
        if record.key[0] == _PROJECTION_RECORDS
    }
    if not records:
        return Units()
    keys = _geo_keys(records.get(_GEO_KEYS, b""))
    wkt = records.get(_WKT, b"").decode(errors="replace").strip("\0")
    described = _system(wkt)
    system = described or _system(keys.get(_PROJECTED))
    if keys.get(_MODEL) == _GEOGRAPHIC_MODEL and system is None:
        system = _system(keys.get(_GEOGRAPHIC)) or _system(4326)
    if (system and system.is_geocentric) or (not system and keys.get(_MODEL) == _GEOCENTRIC_MODEL):
        raise ValueError(_NOT_UPRIGHT)

    doubt = ""
    angular = bool(system and system.is_geographic)
    horizontal, vertical = _axis_unit(system, False), _axis_unit(system, True)
    if angular and horizontal:
        horizontal = float(np.degrees(horizontal))
    elif not described and (stated := _linear_unit(keys.get(_LINEAR_UNIT))):
        # Writers often name a system in metres, and feet beside it. The reverse is rare.
        if stated == 1 and horizontal not in (None, 1):
            doubt = f"is in {unit_name(horizontal or 1)} but also says metre"
        horizontal = stated
    vertical = vertical or _nested_vertical_unit(wkt) or _linear_unit(keys.get(_VERTICAL_UNIT))
    if not vertical:
        vertical = _axis_unit(_system(keys.get(_VERTICAL)), True)
        # Writers also name the metric system of a datum when they mean only the datum.
        if vertical == 1 and not angular and horizontal not in (None, 1):
            doubt = "implies metres in z only"
    if not horizontal and ("UNIT" in wkt.upper() or _PROJECTED in keys):
        doubt = "cannot be read"
    units = Units(horizontal or 1.0, vertical or (not angular and horizontal) or 1.0, angular)
    if doubt:
        warnings.warn(
            f"the coordinate system of {name} {doubt}, so its units are taken to be {units}; "
            "--units gives others",
            stacklevel=2,
        )
    if horizontal or vertical:
        units = replace(units, mercator=_mercator(system), origin="from the coordinate system")
    return units


def look_like_degrees(positions: np.ndarray) -> bool:
    """Longitudes and latitudes make a needle: far taller than it is wide."""
    sample = _finite_sample(positions)
    if len(sample) < 10:
        return False
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    on_the_globe = np.all(np.maximum(-low, high)[:2] <= [360, 90])
    return bool(on_the_globe and 0 < 50 * (high - low)[:2].max() < (high - low)[2])


def _pyproj() -> Any:
    try:
        import pyproj
    except ImportError as error:
        raise ImportError(
            f"coordinate systems need the extra [cli]: pip install 'tf_flexops[cli]' ({error})"
        ) from error
    return pyproj


def _system(wkt_or_code: str | int | None) -> Any:
    if not wkt_or_code:
        return None
    pyproj = _pyproj()
    read = pyproj.CRS.from_wkt if isinstance(wkt_or_code, str) else pyproj.CRS.from_epsg
    try:
        return read(wkt_or_code)
    except pyproj.exceptions.CRSError:
        return None


def _geo_keys(record: bytes) -> dict[int, int]:
    entries = struct.iter_unpack("<4H", record[8 : len(record) // 8 * 8])
    return {key: value for key, location, _, value in entries if location == 0 and value}


def _axis_unit(system: Any, vertical: bool) -> float | None:
    axes = system.axis_info if system else []
    return next((a.unit_conversion_factor for a in axes if (a.direction == "up") == vertical), None)


def _nested_vertical_unit(wkt: str) -> float | None:
    """Some programs put the vertical system inside the projected one, where PROJ skips it."""
    found = re.search(r'VERT_?CS\[.*?UNIT\["([^"]*)", *(\d*\.?\d+)', wkt, re.DOTALL)
    if not found:
        return None
    name, factor = found[1].lower(), float(found[2])
    if factor == 1 and re.search("f(oo|ee)?t", name):  # a slip of those programs
        return METRES["us-foot" if "us" in name else "foot"]
    return factor


def _linear_unit(code: int | None) -> float | None:
    if code is None:
        return None
    known = _pyproj().database.get_units_map("EPSG", "linear").values()
    return next((unit.conv_factor for unit in known if unit.code == str(code)), None)


def _mercator(system: Any) -> Any:
    plan = system and (system.sub_crs_list or [system])[0]
    plan = plan.source_crs if plan and plan.is_bound else plan
    method = plan.coordinate_operation.method_name if plan and plan.is_projected else ""
    is_mercator = method.startswith("Mercator") or "Pseudo Mercator" in method
    return _pyproj().Proj(plan) if is_mercator else None


def _finite_sample(positions: np.ndarray) -> np.ndarray:
    sample = positions[:: len(positions) // 10_000 + 1]
    return sample[np.isfinite(sample).all(axis=1)]


def _middle(positions: np.ndarray) -> np.ndarray | None:
    sample = _finite_sample(positions)
    return np.quantile(sample[:, :2], 0.5, axis=0, method="lower") if len(sample) else None


def _meridian(middle: np.ndarray) -> int:
    if np.any(np.abs(middle) > [360, 90]):
        raise ValueError(
            f"its units are degrees, but x and y are near {middle[0]:.10g} and {middle[1]:.10g}, "
            "which is no longitude and latitude; --units gives the right ones"
        )
    return round(middle[0])


def _project(positions: np.ndarray, meridian: int) -> np.ndarray:
    """Onto a transverse Mercator map."""
    projection = _pyproj().Proj(proj="tmerc", lon_0=meridian, ellps="WGS84")
    projected = np.column_stack([*projection(positions[:, 0], positions[:, 1]), positions[:, 2]])
    # A no-data value stays one, and does not become a point with no position.
    return np.where(
        np.isfinite(projected), projected, np.where(np.isfinite(positions), -1e30, np.nan)
    )
