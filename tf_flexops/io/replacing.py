"""Writing a file so that a failure names its cause and damages nothing."""

import contextlib
import errno
import fcntl
import functools
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

_TEMPORARY = ".flexops-{}.tmp"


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
    temporary = target.with_name(_TEMPORARY.format(secrets.token_hex(8)))
    with removed_if_terminated(lambda: temporary.unlink(missing_ok=True)):
        try:
            with _claimed(temporary) as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
                os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


def _claimed(path: Path) -> BinaryIO:
    """A new file, with a lock that tells `remove_abandoned` that its writer is alive."""
    while True:
        file = path.open("x+b")
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():  # or else it was taken for abandoned just before the lock
            return file
        file.close()


def remove_abandoned(folder: Path) -> None:
    """Removes the temporary files of writers that were killed."""
    for path in folder.glob(_TEMPORARY.format("*")):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@contextlib.contextmanager
def removed_if_terminated(remove: Callable[[], object]) -> Iterator[None]:
    """Calls `remove` before SIGTERM or SIGHUP ends the process, since no `finally` would run."""

    def handle(number: int, frame: Any) -> None:
        try:
            remove()
        finally:
            if isinstance(outer := before[signal.Signals(number)], _Remover):
                outer(number, frame)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    before: dict[signal.Signals, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            # A program's own handler decides for itself whether the process ends.
            if (current := signal.getsignal(number)) == signal.SIG_DFL or isinstance(
                current, _Remover
            ):
                before[number] = current
                signal.signal(number, _Remover(handle))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Remover(functools.partial[None]):
    """Marks the handlers above, so that they can be nested."""
