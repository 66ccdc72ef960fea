"""Finds the files that a list of inputs stands for."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_flexops.io.files import checked_names, is_cloud, takes_columns
from tf_flexops.io.replacing import explained
from tf_flexops.segmentation.scans import is_path, listed

_MOST_NAMED = 5
# These lie beside a cloud, under its name.
_SIDECARS = (".lax", ".lasx", ".prj", ".wkt", ".label", ".xml", ".json", ".md5", ".sha256")


def is_folder(source: Any) -> bool:
    return is_path(source) and os.path.isdir(source)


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
    names = {name for path in clouds for name in (path.name, path.stem)}
    sidecars = {path for path in paths if path.suffix.lower() in _SIDECARS and path.stem in names}
    if others := [path.name for path in sorted(set(paths) - set(clouds) - sidecars)]:
        warnings.warn(
            f"left out of {folder}, since they are no point clouds that can be read: "
            f"{summary_of(others, ', ')}",
            stacklevel=2,
        )
    return clouds


def distinct(sources: Sequence[Any]) -> list[Any]:
    """Without the later mentions of a file."""
    first: dict[object, Any] = {}
    for index, source in enumerate(sources):
        first.setdefault(os.path.realpath(source) if is_path(source) else index, source)
    return list(first.values())


def check_columns(columns: Sequence[str] | None, sources: Sequence[Any]) -> None:
    """A .bin file has nothing but `columns` to tell it how long its rows are."""
    if columns is None:
        return
    checked_names(columns)
    named = [Path(source) for source in sources if is_path(source) and takes_columns(source)]
    if len(kinds := {path.suffix.lower() == ".bin": path for path in named}) > 1:
        raise ValueError(
            f"the columns would describe both {kinds[False]} and {kinds[True]}; "
            "give .bin files in a run of their own"
        )


def summary_of(items: Sequence[str], separator: str = "; ") -> str:
    more = [f"and {len(items) - _MOST_NAMED:,} more"] * (len(items) > _MOST_NAMED)
    return separator.join([*items[:_MOST_NAMED], *more])
