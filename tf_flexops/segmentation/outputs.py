"""The folder that a survey's results go to: their names, and which of them are finished."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_flexops.io.files import is_cloud, result_name
from tf_flexops.io.replacing import checked_target, explained, remove_abandoned
from tf_flexops.io.streaming import stated_count
from tf_flexops.segmentation.inputs import summary_of
from tf_flexops.segmentation.scans import is_path


def result_paths(sources: Sequence[Any], folder: Path) -> list[Path]:
    if not folder.is_dir() and (folder.exists() or is_cloud(folder)):
        raise ValueError(f"for a folder or several files, out must be a folder, got {folder}")
    owners: dict[str, Any] = {}
    for source in sources:
        if not is_path(source):
            raise TypeError(
                f"a result in a folder needs a file's name, got a {type(source).__name__}"
            )
        # Many file systems take no notice of capitals.
        if (key := result_name(source).casefold()) in owners:
            raise ValueError(
                f"{owners[key]} and {source} would both be written to "
                f"{folder / result_name(source)}; rename one, or give each a folder of its own"
            )
        owners[key] = source
    results = [folder / result_name(source) for source in sources]
    taken = set(map(os.path.realpath, sources))
    if clash := next((path for path in results if os.path.realpath(path) in taken), None):
        raise ValueError(f"the result {clash} would replace an input; give another folder as out")
    return results


def prepare(folder: Path) -> None:
    with explained("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        checked_target(folder / "result")
    remove_abandoned(folder)


def finished(sources: Sequence[Any], results: Sequence[Path]) -> set[Path]:
    """One that may be out of date is kept too, since it may have been corrected by hand."""
    found = {
        result: Path(source)
        for source, result in zip(sources, results, strict=True)
        if result.is_file() and result.stat().st_size
    }
    if doubtful := [str(result) for result in found if not _may_be_of(found[result], result)]:
        warnings.warn(
            "these results are skipped, but are older than their inputs or do not have their "
            f"points; remove them or give --overwrite to redo them: {summary_of(doubtful, ', ')}",
            stacklevel=4,
        )
    return set(found)


def _may_be_of(source: Path, result: Path) -> bool:
    try:
        is_later = result.stat().st_mtime >= source.stat().st_mtime
        return is_later and stated_count(result) == stated_count(source)
    except (ValueError, OSError):
        return False
