"""Reading and writing by file name."""

import dataclasses
import importlib
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from tf_flexops.io._text_lines import is_table
from tf_flexops.io.cloud import PointCloud, Source
from tf_flexops.io.replacing import checked_target, explained, replacing

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class _Format:
    """The modules of a format, and the options that tell them which of theirs it is.

    A reader has `read(file)`, or `read(file, columns)` if the format may not name its columns.
    A writer has `keeps(source)`, `check_classes(codes, source)`, and `prepare(cloud)`, which makes
    every check and returns a function that writes to an open file.
    """

    reader: str
    writer: str | None = None
    takes_columns: bool = False
    reading: dict[str, object] = dataclasses.field(default_factory=dict)
    writing: dict[str, object] = dataclasses.field(default_factory=dict)


_FORMATS = {
    ".las": _Format("_las", "_las_writer"),
    ".laz": _Format("_las", "_las_writer", writing={"compress": True}),
    ".ply": _Format("_ply", "_ply"),
    ".pcd": _Format("_pcd", "_pcd"),
    ".e57": _Format("_e57"),
    ".npy": _Format("_numpy", "_numpy", True),
    ".npz": _Format("_numpy", "_numpy", True, {"archive": True}, {"archive": True}),
    ".bin": _Format("_kitti", takes_columns=True),
} | {
    kind + gz: _Format(
        "_text",
        "_text_writer",
        takes_columns=True,
        reading={"compressed": bool(gz)},
        writing={"compressed": bool(gz), "kind": kind},
    )
    for gz in ("", ".gz")
    for kind in (".txt", ".xyz", ".csv", ".pts")
}
_READERS = {extension: form.reader for extension, form in _FORMATS.items()}
_WRITERS = {extension: form.writer for extension, form in _FORMATS.items() if form.writer}
# Notes and lists have these extensions too.
_MAYBE_PROSE = (".txt", ".csv", ".txt.gz", ".csv.gz")


def read(path: PathLike, *, columns: Sequence[str] | None = None) -> PointCloud:
    """Reads a point cloud from a file.

    The extension chooses the format: `.las`, `.laz`, `.ply`, `.pcd`, `.e57`, `.npy`, `.npz`,
    KITTI's `.bin`, or a text table in `.txt`, `.xyz`, `.csv` or `.pts`, which may be gzipped.

    Args:
        path: The file to read.
        columns: A name for each column of a text table, a plain NumPy array or a `.bin` file,
            including `"x"`, `"y"` and `"z"`. The names override a table's header. Formats that
            name their own fields ignore them.

    Returns:
        An `fx.io.PointCloud` with every point in the file's order, including points with NaN
        coordinates. The positions are not centred, and the attributes keep their names and types.

    Raises:
        ValueError: If the file is missing, damaged or of an unsupported format. The message names
            the file and the cause.
        ImportError: If the format needs the extra `[cli]`, and that is not installed.

    Example:

    >>> np.savetxt("scan.txt", [[0, 0, 1.5, 2], [4, 0, 9.5, 6]])
    >>> cloud = fx.io.read("scan.txt", columns=["x", "y", "z", "classification"])
    >>> cloud.positions.tolist()
    [[0.0, 0.0, 1.5], [4.0, 0.0, 9.5]]
    >>> cloud.attributes["classification"].tolist()
    [2, 6]
    """
    path = Path(path)
    if columns is not None:
        columns = checked_names(columns)
    with explained("read", path), path.open("rb") as file:
        reader = reader_of(path)
        if not file.peek(1):
            raise ValueError("the file is empty")
        form = _FORMATS[_extension(path)]
        cloud = reader.read(file, *([columns] if form.takes_columns else []), **form.reading)
    if cloud.source.omitted:
        cloud.source = dataclasses.replace(cloud.source, path=os.path.realpath(path))
    return cloud


def write(path: PathLike, cloud: PointCloud) -> None:
    """Writes a point cloud to a file.

    The extension chooses the format: `.las`, `.laz`, `.ply`, `.pcd`, `.npy`, `.npz`, or a text
    table in `.txt`, `.xyz`, `.csv` or `.pts`, optionally followed by `.gz`. The file appears only
    once it is complete, so a failure leaves an existing file as it was.

    A cloud that was read from LAS or PCD keeps its header when it is written in the same format.
    Metadata that the format cannot hold, such as a coordinate system in PLY, is left out with a
    warning.

    Args:
        path: The file to write. Its folder must exist.
        cloud: The `fx.io.PointCloud` to write.

    Raises:
        ValueError: If the format cannot hold one of the values, or the file cannot be made. The
            message names the file and the cause.
        ImportError: If the format needs the extra `[cli]`, and that is not installed.

    Example:

    >>> cloud = fx.io.PointCloud([[770500.25, 6277500.5, 21.0]], {"intensity": [120]})
    >>> fx.io.write("tile.laz", cloud)
    >>> fx.io.read("tile.laz").positions.tolist()
    [[770500.25, 6277500.5, 21.0]]
    """
    if not isinstance(cloud, PointCloud):
        raise TypeError(f"cloud must be a PointCloud, got {type(cloud).__name__}")
    write_with(Path(path), cloud)


def write_with(path: Path, cloud: PointCloud, **options: object) -> None:
    """As `write`, with further options for the format's writer."""
    with explained("write", path):
        writer = _module(path, _WRITERS)
        target = checked_target(path)
        _require_no_loss(target, cloud.source)
        # Making the cloud anew checks what was assigned to it since.
        save = writer.prepare(dataclasses.replace(cloud), **_options(path), **options)
        if cloud.source.extras and not writer.keeps(cloud.source):
            lost = " and ".join(cloud.source.extras)
            warnings.warn(f"{path} is written without {lost} of the original file", stacklevel=3)
        if path.name.lower().endswith(".copc.laz"):
            warnings.warn(f"{path} is written as plain LAZ, without a COPC index", stacklevel=3)
        with replacing(target) as file:
            save(file)


def check_writable(
    path: PathLike, cloud: PointCloud | None = None, classes: Iterable[int] | None = None
) -> None:
    """Raises the error that `fx.io.write` would raise, without writing the file.

    Call it before a long computation, so that a bad output fails at the start.

    Args:
        path: The file that will be written.
        cloud: The cloud that will be written. Its header matters too: a cloud that was read from
            LAS point formats 0 to 5 can hold class codes up to 31 only.
        classes: The class codes that will replace the cloud's attribute `"classification"`.

    Raises:
        ValueError: If the format cannot hold one of the values, or the file cannot be made.
        ImportError: If the format needs the extra `[cli]`, and that is not installed.

    Example:

    >>> fx.io.check_writable("labelled.laz", classes=[2, 6])
    >>> fx.io.check_writable("labelled.laz", classes=[2, 300])
    Traceback (most recent call last):
    ValueError: cannot write labelled.laz: 'classification' has the value 300, ...
    """
    path = Path(path)
    with explained("write", path):
        writer = _module(path, _WRITERS)
        target = checked_target(path)
        if classes is not None:
            writer.check_classes(
                np.array(list(classes)), Source() if cloud is None else cloud.source
            )
        if cloud is not None:
            _require_no_loss(target, cloud.source)
            attributes = dict(cloud.attributes)
            if classes is not None:
                attributes.pop("classification", None)
            writer.prepare(dataclasses.replace(cloud, attributes=attributes), **_options(path))


def is_cloud(path: PathLike) -> bool:
    """Whether a file in a folder should be taken for a point cloud.

    It must have an extension that `read` knows, and a .txt or .csv must not be prose. A file that
    is damaged counts, so that reading it reports the damage.
    """
    path = Path(path)
    extension = _extension(path)
    # macOS puts a "._" file of metadata beside each file that it copies to another system.
    if extension not in _READERS or path.name.startswith("._") or path.is_dir():
        return False
    if extension not in _MAYBE_PROSE:
        return True
    try:
        with path.open("rb") as file:
            return is_table(file, compressed=extension.endswith(".gz"))
    except (ValueError, OSError):
        return True


def takes_columns(path: PathLike) -> bool:
    form = _FORMATS.get(_extension(Path(path)))
    return bool(form and form.takes_columns)


def result_name(path: PathLike) -> str:
    """The name of a classified copy: the file's own, or a PLY's if its format is only read."""
    path = Path(path)
    return path.name if _extension(path) in _WRITERS else f"{path.stem}.ply"


def _require_no_loss(target: Path, source: Source) -> None:
    if source.path == str(target):
        lost = " and ".join(source.omitted)
        raise ValueError(f"replacing it would lose {lost}; write to another file")


def reader_of(path: Path) -> ModuleType:
    return _module(path, _READERS)


def checked_names(columns: Sequence[str]) -> list[str]:
    names = list(columns)
    if isinstance(columns, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a list of names, got {columns!r}")
    if len(names) < 3 or not all(names):
        raise ValueError(f"columns must be x, y, z and any others, none empty, got {names}")
    return names


def _extension(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


def _module(path: Path, modules: dict[str, str]) -> ModuleType:
    suffix = _extension(path)
    if suffix not in modules:
        known = ", ".join(extension for extension in modules if not extension.endswith(".gz"))
        only_read = ", which is only read" if suffix in _READERS else ""
        raise ValueError(
            f"the extension must be one of {known} (the last four also with .gz), "
            f"got {suffix!r}{only_read}"
        )
    try:
        return importlib.import_module(f"tf_flexops.io.{modules[suffix]}")
    except ImportError as error:
        raise ImportError(
            f"{suffix} files need the extra [cli]: pip install 'tf_flexops[cli]' ({error})"
        ) from error


def _options(path: Path) -> dict[str, object]:
    return _FORMATS[_extension(path)].writing
