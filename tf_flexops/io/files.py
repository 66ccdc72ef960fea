"""Reading and writing by file name."""

import dataclasses
import importlib
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from tf_flexops.io.cloud import PointCloud, Source
from tf_flexops.io.replacing import checked_target, explained, replacing

PathLike = str | os.PathLike[str]

# A reader has `read(file)`. A writer has `keeps(source)`, `check_classes(codes, source)`, and
# `prepare(cloud)`, which makes every check and returns a function that writes to an open file.
_READERS = {".las": "_las", ".laz": "_las", ".ply": "_ply", ".pcd": "_pcd"}
_WRITERS = {**_READERS, ".las": "_las_writer", ".laz": "_las_writer"}


def read(path: PathLike, *, columns: Sequence[str] | None = None) -> PointCloud:
    """Reads a LAS, LAZ, COPC, PLY or PCD file, chosen by its extension.

    Args:
        path: the file.
        columns: names for a table's columns. Formats that name their own fields ignore them.

    Returns:
        Every point, in the file's order, those with NaN coordinates included.

    Raises:
        ValueError: with the file's name and the cause, if it is missing, damaged or unsupported.
        ImportError: if the extra `[cli]` is not installed.
    """
    path = Path(path)
    with explained("read", path), path.open("rb") as file:
        reader = _module(path, _READERS)
        if not file.peek(1):
            raise ValueError("the file is empty")
        return reader.read(file)


def write(path: PathLike, cloud: PointCloud) -> None:
    """Writes a LAS, LAZ, PLY or PCD file, chosen by its extension.

    A cloud that was read from the same format keeps its header. The file appears only once it
    is complete, so a failure leaves an existing one as it was. What the format has no place for
    and is not a point's value, such as a coordinate system in PLY, is left out with a warning.

    Raises:
        ValueError: with the file's name and the cause, if the format cannot hold a value or the
            file cannot be made.
        ImportError: if the extra `[cli]` is not installed.
    """
    path = Path(path)
    if not isinstance(cloud, PointCloud):
        raise TypeError(f"cloud must be a PointCloud, got {type(cloud).__name__}")
    with explained("write", path):
        writer = _module(path, _WRITERS)
        target = checked_target(path)
        # Making the cloud anew checks what was assigned to it since.
        save = writer.prepare(dataclasses.replace(cloud), **_options(path))
        if cloud.source.extras and not writer.keeps(cloud.source):
            lost = " and ".join(cloud.source.extras)
            warnings.warn(f"{path} is written without {lost} of the original file", stacklevel=2)
        if path.name.lower().endswith(".copc.laz"):
            warnings.warn(f"{path} is written as plain LAZ, without a COPC index", stacklevel=2)
        with replacing(target) as file:
            save(file)


def check_writable(
    path: PathLike, cloud: PointCloud | None = None, classes: Iterable[int] | None = None
) -> None:
    """Raises what `write` would, without writing, so that a long job can fail at its start.

    Args:
        path: the file to be written.
        cloud: the cloud to be written. Its header matters: one read from LAS point formats 0 to
            5 holds class codes up to 31 only.
        classes: the codes that will replace the cloud's attribute "classification".
    """
    path = Path(path)
    with explained("write", path):
        writer = _module(path, _WRITERS)
        checked_target(path)
        if classes is not None:
            writer.check_classes(
                np.array(list(classes)), Source() if cloud is None else cloud.source
            )
        if cloud is not None:
            attributes = dict(cloud.attributes)
            if classes is not None:
                attributes.pop("classification", None)
            writer.prepare(dataclasses.replace(cloud, attributes=attributes), **_options(path))


def is_cloud(path: PathLike) -> bool:
    """Whether a file in a folder should be taken for a point cloud."""
    return Path(path).suffix.lower() in _READERS


def result_name(path: PathLike) -> str:
    """The name of a classified copy: the file's own, or a PLY's if its format is only read."""
    path = Path(path)
    return path.name if path.suffix.lower() in _WRITERS else f"{path.stem}.ply"


def _module(path: Path, modules: dict[str, str]) -> ModuleType:
    suffix = path.suffix.lower()
    if suffix not in modules:
        raise ValueError(f"the extension must be one of {', '.join(modules)}, got {suffix!r}")
    try:
        return importlib.import_module(f"tf_flexops.io.{modules[suffix]}")
    except ImportError as error:
        raise ImportError(
            f"{suffix} files need the extra [cli]: pip install 'tf_flexops[cli]' ({error})"
        ) from error


def _options(path: Path) -> dict[str, bool]:
    return {"compress": True} if path.suffix.lower() == ".laz" else {}
