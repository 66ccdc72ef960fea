"""Writing a file so that a failure names its cause and damages nothing."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot {action} {path}: {cause}") from error


def checked_target(path: Path) -> Path:
    """The file to replace, which for a link is the file that it points to."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise ValueError(f"there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError("it exists and is not a regular file")
    # A rename would replace even a file that is marked read-only.
    if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
        raise ValueError(os.strerror(errno.EACCES))
    return target


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    # `tempfile` would make the result readable by its owner alone.
    temporary = target.with_name(f".flexops-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
