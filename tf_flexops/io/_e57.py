"""Reading E57 through pye57's binding of libE57Format.

pye57's own `read_scan` drops invalid points and unknown fields, and narrows colours to 8 bits.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from pye57 import libe57
from pye57.utils import convert_spherical_to_cartesian, get_node
from pyquaternion import Quaternion

from tf_flexops.io import _values
from tf_flexops.io.cloud import PointCloud, Source

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_GEOMETRY = (*_CARTESIAN, *_SPHERICAL, "cartesianInvalidState", "sphericalInvalidState")
_NAMES = {
    "colorRed": "red",
    "colorGreen": "green",
    "colorBlue": "blue",
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
}
_FLAGS = {"intensity": "isIntensityInvalid", "timeStamp": "isTimeStampInvalid"}
_INTEGERS = [np.iinfo(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "i8")]

Node = Any
Fields = dict[str, np.ndarray]


def read(file: BinaryIO) -> PointCloud:
    if (signature := file.read(8)) != b"ASTM-E57":
        raise ValueError(f"an E57 file starts with b'ASTM-E57', got {signature!r}")
    try:
        with contextlib.closing(libe57.ImageFile(os.fsencode(file.name), "r")) as image:
            root = image.root()
            nodes = _children(root, "data3D")
            scans = [_read_scan(image, node, index) for index, node in enumerate(nodes)]
            extras = ["the scans' poses and descriptions"] if nodes else []
            if root.isDefined("coordinateMetadata") and root["coordinateMetadata"].value():
                extras.append("the coordinate system")
            if _children(root, "images2D"):
                extras.append("the images")
    except libe57.E57Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"the file is truncated or damaged: {cause}") from error
    return _merge(scans, Source(extras=tuple(extras)))


def _children(parent: Node, name: str) -> list[Node]:
    if not parent.isDefined(name):
        return []
    return [get_node(parent[name], i) for i in range(parent[name].childCount())]


def _read_scan(image: Node, scan: Node, index: int) -> PointCloud:
    points = scan["points"]
    types = dict(_field_types(libe57.StructureNode(points.prototype())))
    if not any(set(axes) <= set(types) for axes in (_CARTESIAN, _SPHERICAL)):
        raise ValueError(f"scan {index} has no coordinates; its fields are {list(types)}")
    fields = _read_fields(image, points, types)
    if (found := len(next(iter(fields.values())))) != points.childCount():
        raise ValueError(f"scan {index} claims {points.childCount()} points, but holds {found}")
    positions = _posed(_local_positions(fields), scan, index)
    for name, flag in _FLAGS.items():
        if name in fields and flag in fields and (invalid := fields.pop(flag) != 0).any():
            fields[name] = np.where(invalid, np.nan, fields[name])
    if "returnIndex" in fields:
        # E57 counts returns from 0, and LAS from 1.
        fields["returnIndex"] = fields["returnIndex"].astype(np.int32) + 1
    attributes = {_NAMES.get(n, n): values for n, values in fields.items() if n not in _GEOMETRY}
    return PointCloud(positions, attributes)


def _field_types(record: Node, prefix: str = "") -> Iterator[tuple[str, np.dtype]]:
    """The path of each number in a point's record, and the smallest type that holds it."""
    for i in range(record.childCount()):
        node = get_node(record, i)
        name = prefix + node.elementName()
        if isinstance(node, libe57.StructureNode | libe57.VectorNode):
            yield from _field_types(node, f"{name}/")
        elif isinstance(node, libe57.IntegerNode):
            for limits in _INTEGERS:
                if limits.min <= node.minimum() and node.maximum() <= limits.max:
                    yield name, limits.dtype
                    break
        elif isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE:
            yield name, np.dtype(np.float32)
        elif isinstance(node, libe57.FloatNode | libe57.ScaledIntegerNode):
            yield name, np.dtype(np.float64)
        else:
            raise ValueError(f"the points' field {name!r} is not a number")


def _read_fields(image: Node, points: Node, types: dict[str, np.dtype]) -> Fields:
    """Reads in blocks, so that memory follows the data and not the count that is claimed."""
    parts = {name: [np.empty(0, dtype)] for name, dtype in types.items()}
    if size := min(points.childCount(), _values.BLOCK):
        # The binding knows a 64-bit integer only by the code "q".
        arrays = {n: np.empty(size, "d" if t.kind == "f" else "q") for n, t in types.items()}
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(libe57.SourceDestBuffer(image, name, array, size, True, True))
        with contextlib.closing(points.reader(buffers)) as reader:
            while count := reader.read():
                for name, array in arrays.items():
                    parts[name].append(array[:count].astype(types[name]))
    return {name: np.concatenate(parts.pop(name)) for name in types}


def _local_positions(fields: Fields) -> np.ndarray:
    is_cartesian = set(_CARTESIAN) <= set(fields)
    axes = _CARTESIAN if is_cartesian else _SPHERICAL
    positions = np.stack([fields.pop(axis) for axis in axes], axis=1, dtype=np.float64)
    state = "cartesianInvalidState" if is_cartesian else "sphericalInvalidState"
    if state in fields:
        # 1 means that only the direction is known, and 2 that nothing is.
        positions[fields[state] != 0] = np.nan
    return positions if is_cartesian else convert_spherical_to_cartesian(positions)


def _posed(positions: np.ndarray, scan: Node, index: int) -> np.ndarray:
    # The parts are taken by name, since a file may list them in any order.
    if scan.isDefined("pose") and scan["pose"].isDefined("rotation"):
        parts = [scan["pose"]["rotation"][part].value() for part in "wxyz"]
        if not abs(np.linalg.norm(parts) - 1) < 0.01:
            raise ValueError(f"the rotation of scan {index}, {parts}, is not a unit quaternion")
        positions = positions @ Quaternion(parts).normalised.rotation_matrix.T
    if scan.isDefined("pose") and scan["pose"].isDefined("translation"):
        positions += [scan["pose"]["translation"][axis].value() for axis in "xyz"]
    return positions


def _merge(scans: list[PointCloud], source: Source) -> PointCloud:
    if len(scans) == 1:
        return PointCloud(scans[0].positions, scans[0].attributes, source)
    attributes = {}
    filled = [scan for scan in scans if len(scan)]
    for name in dict.fromkeys(name for scan in filled for name in scan.attributes):
        attributes[name] = np.concatenate(
            [
                scan.attributes.pop(name)
                if name in scan.attributes
                else np.full(len(scan), np.nan, np.float32)
                for scan in filled
            ]
        )
    indices = np.arange(len(scans), dtype=np.min_scalar_type(len(scans)))
    attributes["scan_index"] = np.repeat(indices, [len(scan) for scan in scans])
    positions = np.concatenate([np.empty((0, 3)), *(scan.positions for scan in scans)])
    return PointCloud(positions, attributes, source)
