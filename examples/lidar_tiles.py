"""Reads LAS and LAZ files into the positions and features that the network takes."""

from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

# In metres. Small cells follow the terrain; large ones reach past a roof to the ground.
GROUND_CELL_SIZES = (0.5, 1, 2, 4, 8, 16)
HEIGHT_UNIT = 0.25
# From the LAS specification.
CLASS_NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    17: "bridge deck",
}


class InputError(Exception):
    """A mistake in the arguments or the files, which the user can put right."""


@dataclass(frozen=True)
class Tile:
    name: str
    positions: np.ndarray  # [N, 3] float32, centred
    features: np.ndarray  # [N, C] float32
    codes: np.ndarray  # [N] LAS classes


def class_name(code: int) -> str:
    return CLASS_NAMES.get(code, f"class {code}")


def read_tile(path: Path) -> Tile:
    try:
        with laspy.open(path) as reader:
            header = reader.header
            end = header.offset_to_point_data + header.point_count * header.point_format.size
            if not header.are_points_compressed and path.stat().st_size < end:
                raise ValueError("it is cut short")
            las = reader.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (laspy.LaspyException, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a valid LAS or LAZ file: {error}") from error
    if len(las) == 0:
        raise InputError(f"{path} has no points")
    columns = ("intensity", "return_number", "number_of_returns", "classification")
    return make_tile(path.name, las.xyz, *(np.asarray(las[name]) for name in columns))


def make_tile(
    name: str,
    coordinates: np.ndarray,
    intensity: np.ndarray,
    return_number: np.ndarray,
    number_of_returns: np.ndarray,
    codes: np.ndarray,
) -> Tile:
    # Centre while still in float64: at map coordinates, float32 has steps of half a metre.
    positions = coordinates - coordinates.mean(axis=0)
    heights = [height_above_lowest(positions, size) for size in GROUND_CELL_SIZES]
    features = [
        # The logarithm keeps centimetres visible near the ground, where most classes meet.
        *np.log1p(np.array(heights) / HEIGHT_UNIT),
        intensity,
        return_number,
        number_of_returns,
        return_number >= number_of_returns,
    ]
    return Tile(name, positions.astype(np.float32), np.stack(features, 1, dtype=np.float32), codes)


def height_above_lowest(positions: np.ndarray, cell_size: float) -> np.ndarray:
    """Each point's height above the lowest point in the 3 × 3 map cells around it."""
    # Only occupied cells are kept, since one stray point can make a full grid enormous.
    column, row = np.floor(positions[:, :2] / cell_size).T
    cells, cell_of_point = np.unique(column + 1j * row, return_inverse=True)
    lowest = np.full(len(cells) + 1, np.inf)  # the extra entry stands for a missing cell
    np.minimum.at(lowest, cell_of_point, positions[:, 2])
    centres = np.column_stack([cells.real, cells.imag])
    _, around = KDTree(centres).query(centres, k=9, distance_upper_bound=1.5)
    return positions[:, 2] - lowest[around].min(axis=1)[cell_of_point]
