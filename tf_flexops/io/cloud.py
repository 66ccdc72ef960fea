"""A point cloud in memory."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a file held besides its points. Each format adds what it needs to write it back."""

    # The parts that another format has no place for, in words.
    extras: tuple[str, ...] = ()
    # Those of them that `read` could not keep though they may be the points' values, and the file
    # that has them, which `write` will not replace.
    omitted: tuple[str, ...] = ()
    path: str | None = None
    axes: tuple[str, ...] = ("x", "y", "z")


@dataclass(eq=False)
class PointCloud:
    """A point cloud in memory: positions, and named values for each point.

    The arguments are converted to NumPy arrays and kept as attributes of the same names, which you
    may change. `len(cloud)` is the number of points.

    Args:
        positions: Coordinates of shape `[N, 3]`, which are stored as float64. In a cloud that was
            read from a file, they have the file's own units and origin.
        attributes: A dict of arrays of numbers, each of shape `[N]` or `[N, C]`.
        source: The header that `fx.io.read` found in the file. Pass on another cloud's `source`
            to make `fx.io.write` keep that cloud's coordinate system, scale and offset.

    Raises:
        ValueError: If an array has the wrong shape or does not hold real numbers.

    Example:

    >>> cloud = fx.io.PointCloud([[0, 0, 0], [1, 2, 3]], {"classification": [2, 6]})
    >>> len(cloud), cloud.positions.dtype.name
    (2, 'float64')
    >>> cloud.positions[cloud.attributes["classification"] == 6].tolist()
    [[1.0, 2.0, 3.0]]
    """

    positions: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    source: Source = field(default=Source(), repr=False)

    def __post_init__(self) -> None:
        self.positions = np.asarray(self.positions, np.float64)
        if self.positions.ndim != 2 or self.positions.shape[1] != 3:
            raise ValueError(f"positions must have shape [N, 3], got {self.positions.shape}")
        self.attributes = {name: np.asarray(values) for name, values in self.attributes.items()}
        for name, values in self.attributes.items():
            if not isinstance(name, str) or not name:
                raise ValueError(f"an attribute's name must be a non-empty string, got {name!r}")
            if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
                raise ValueError(
                    f"attribute {name!r} must hold real numbers of up to 64 bits, "
                    f"got {values.dtype}"
                )
            if values.ndim not in (1, 2) or len(values) != len(self) or 0 in values.shape[1:]:
                raise ValueError(
                    f"attribute {name!r} must have shape [{len(self)}] or [{len(self)}, C], "
                    f"got {values.shape}"
                )

    def __len__(self) -> int:
        return len(self.positions)
