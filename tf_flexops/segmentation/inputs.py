"""Finds the files that a list of inputs stands for."""

import os
import warnings
from pathlib import Path
from typing import Any

from tf_flexops.io.files import is_cloud
from tf_flexops.io.replacing import explained
from tf_flexops.segmentation.scans import listed

_MOST_NAMED = 5


def is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def expand(inputs: Any) -> list[Any]:
    """Takes one input or several, and puts each folder's point clouds in its place."""
    return [
        found
        for source in listed(inputs)
        for found in (_clouds_in(Path(source)) if is_folder(source) else [source])
    ]


def _clouds_in(folder: Path) -> list[Path]:
    """Subfolders are left alone, since one of them may hold the results."""
    with explained("read", folder):
        paths = sorted(p for p in folder.iterdir() if not (p.name.startswith(".") or p.is_dir()))
    clouds = list(filter(is_cloud, paths))
    if not clouds:
        raise ValueError(f"{folder} holds no point clouds; its subfolders are not searched")
    # Indices, projections and labels lie beside their clouds, under the same name.
    stems = {name for path in clouds for name in (path.name, path.stem)}
    if others := [path.name for path in paths if not {path.name, path.stem} & stems]:
        more = f" and {len(others) - _MOST_NAMED:,} more" * (len(others) > _MOST_NAMED)
        warnings.warn(
            f"left out of {folder}, since they are not point clouds: "
            f"{', '.join(others[:_MOST_NAMED])}{more}",
            stacklevel=2,
        )
    return clouds
