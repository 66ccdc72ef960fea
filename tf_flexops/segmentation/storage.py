"""Loads, saves and exports labellers."""

import functools
import os
import tempfile
from pathlib import Path

import keras

from tf_flexops.io.files import PathLike
from tf_flexops.io.replacing import checked_target, explained, replacing
from tf_flexops.models import LidarLabeller

BUILTIN = "builtin"
BUILTIN_PATH = Path(__file__).with_name("builtin.keras")

Model = LidarLabeller | PathLike | None


def load(path: PathLike | None = None) -> LidarLabeller:
    """Reads a model that `train` wrote. None, or "builtin", gives the built-in one.

    >>> load().classes
    (1, 2, 3, 4, 5, 6)
    """
    path = BUILTIN_PATH if path is None or str(path) == BUILTIN else Path(path)
    with explained("read", path):
        path.open("rb").close()
    advice = f"{path} is not a model that `flexops train` wrote"
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # a damaged archive can fail in any of several libraries
        raise ValueError(f"{advice}: {str(error).splitlines()[0]}") from error
    if not isinstance(model, LidarLabeller):
        raise ValueError(f"{advice}: it is a {type(model).__name__}, not a LidarLabeller")
    return model


@functools.cache
def _shared_builtin() -> LidarLabeller:
    """Never handed out, so nobody can change it."""
    return load()


def as_model(model: Model) -> LidarLabeller:
    if isinstance(model, LidarLabeller):
        return model
    if not isinstance(model, str | os.PathLike | None):
        raise TypeError(f"model must be a LidarLabeller or its path, got {type(model).__name__}")
    return _shared_builtin() if model is None or str(model) == BUILTIN else load(model)


def save(model: LidarLabeller, path: Path) -> None:
    # Keras writes only to a name that ends in .keras.
    with explained("write", path), tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model.keras"))
        content = saved.read_bytes()
    write_bytes(path, content)


def export(model: Model, folder: PathLike) -> None:
    """Writes a model as a TensorFlow SavedModel, into a folder that is new or holds another."""
    folder = Path(folder)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise ValueError(f"cannot write {folder}: it holds files other than a SavedModel")
    labeller = as_model(model)
    with explained("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        checked_target(folder / "saved_model.pb")
        labeller.export(str(folder), verbose=False)


def check_output(path: Path, suffix: str) -> None:
    with explained("write", path):
        # Keras reads its own extension only in lower case.
        if suffix != (path.suffix if suffix == ".keras" else path.suffix.lower()):
            raise ValueError(f"the extension must be {suffix}, got {path.suffix!r}")
        checked_target(path)


def write_bytes(path: Path, content: bytes) -> None:
    with explained("write", path), replacing(checked_target(path)) as file:
        file.write(content)
