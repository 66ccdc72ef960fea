"""Replaces the SavedModel in a folder, so that no reader finds parts of two."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tf_flexops.io.replacing import checked_target, removed_if_terminated
from tf_flexops.segmentation.interrupts import uninterrupted

_GRAPH = "saved_model.pb"
_PREFIX = ".flexops-export-"


def holds_other_files(folder: Path) -> bool:
    """Whether it has files, but neither a SavedModel nor one that a kill caught being replaced."""
    if not folder.is_dir() or (folder / _GRAPH).exists():
        return False
    was_being_replaced = any(folder.glob(f"{_PREFIX}*/old"))
    return not was_being_replaced and any(not p.name.startswith(_PREFIX) for p in folder.iterdir())


@contextlib.contextmanager
def replacing_saved_model(folder: Path) -> Iterator[Path]:
    """Gives a folder to write to, whose entries then replace those of `folder`. Others stay.

    It lies inside `folder`, which cannot itself be swapped if it is a mounted volume.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    scratch: list[Path] = []

    def clean_up() -> None:
        for path in scratch:
            shutil.rmtree(path, ignore_errors=True)
        for path in made:
            with contextlib.suppress(OSError):  # it is empty only after a failure
                path.rmdir()

    with removed_if_terminated(clean_up):
        try:
            with uninterrupted():
                folder.mkdir(parents=True, exist_ok=True)
                checked_target(folder / _GRAPH)
                scratch.append(work := Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder)))
            yield work / "new"
            for path in (work / "new").rglob("*"):
                if path.is_file():
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
            with uninterrupted():
                _exchange(folder, work / "new", work / "old")
                scratch.extend(folder.glob(f"{_PREFIX}*"))  # with those of killed exports
        finally:
            with uninterrupted():
                clean_up()


def _exchange(folder: Path, new: Path, old: Path) -> None:
    """The graph leaves first and comes last, so the folder is no model while it holds a mixture."""
    names = sorted((path.name for path in new.iterdir()), key=lambda name: name == _GRAPH)
    moves = [(folder / n, old / n) for n in reversed(names) if os.path.lexists(folder / n)]
    moves += [(new / name, folder / name) for name in names]
    old.mkdir()
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
