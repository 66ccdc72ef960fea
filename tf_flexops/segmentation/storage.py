"""Loads, saves and exports labellers."""

import errno
import functools
import os
import tempfile
import zipfile
from pathlib import Path

import keras
import tensorflow as tf

from tf_flexops.io.files import PathLike
from tf_flexops.io.replacing import checked_target, explained, replacing
from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation.saved_models import holds_other_files, replacing_saved_model

BUILTIN = "builtin"
BUILTIN_PATH = Path(__file__).with_name("builtin.keras")

Model = LidarLabeller | PathLike | None


def load(path: PathLike | None = None) -> LidarLabeller:
    """Loads a model that `train` wrote, or the built-in model.

    Args:
        path: The `.keras` file. `None` and `"builtin"` stand for the built-in model.

    Returns:
        An `fx.models.LidarLabeller`.

    Raises:
        ValueError: If the file is missing, is damaged or holds another kind of model.

    Example:

    >>> model = fx.segmentation.load()
    >>> model.classes
    (1, 2, 3, 4, 5, 6)
    >>> model.attributes
    ('intensity', 'return_number', 'number_of_returns')
    """
    path = BUILTIN_PATH if path is None or str(path) == BUILTIN else Path(path)
    advice = f"{path} is not a model that `flexops train` wrote"
    if not check_archive(path):
        raise ValueError(f"{advice}, or is damaged: it is no zip archive, as a .keras file is")
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # another program's archive can fail in any of several libraries
        raise ValueError(f"{advice}: {_first_line(error)}") from error
    if not isinstance(model, LidarLabeller):
        raise ValueError(f"{advice}: it is a {type(model).__name__}, not a LidarLabeller")
    return model


def check_archive(path: Path) -> bool:
    """Whether a file is a zip archive. Raises a `ValueError` if it is a damaged one.

    Keras would call a file that is cut short "not found".
    """
    with explained("read", path), path.open("rb") as file:
        start = file.read(2)
    if not zipfile.is_zipfile(path):
        if b"PK".startswith(start):
            raise ValueError(f"{path} is damaged: it is {'cut short' if start else 'empty'}")
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            spoilt = archive.testzip()
    except Exception as error:  # a wrong byte can ask for a password, or for any decompressor
        raise ValueError(f"{path} is damaged: {_first_line(error)}") from error
    if spoilt is not None:
        raise ValueError(f"{path} is damaged: its part {spoilt} does not match its checksum")
    return True


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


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
    """Writes a model as a TensorFlow SavedModel, as `flexops export` does.

    The SavedModel has the function `serve(positions, attributes)`, which takes float64 `[N, 3]`
    and float32 `[N, A]` and returns a dict with `"labels"` and `"logits"`. If the export fails or
    is interrupted, an older SavedModel in the folder stays as it was.

    Args:
        model: An `fx.models.LidarLabeller`, the path of one, or `None` for the built-in model.
        folder: The folder to write. It must be new, empty or hold another SavedModel.

    Raises:
        ValueError: If the folder holds other files or cannot be written.

    Example:

    >>> fx.segmentation.export("builtin", "exported")
    >>> tf.saved_model.contains_saved_model("exported")
    True
    """
    folder = Path(folder)
    if holds_other_files(folder):
        raise ValueError(f"cannot write {folder}: it holds files other than a SavedModel")
    labeller = as_model(model)
    with explained("write", folder), replacing_saved_model(folder) as new:
        try:
            labeller.export(str(new), verbose=False)
        except tf.errors.OpError as error:
            raise ValueError(_cause_of(error)) from error


def _cause_of(error: tf.errors.OpError) -> str:
    """The system's words, without the temporary file and the op that TensorFlow names."""
    causes = [cause for code in errno.errorcode if (cause := os.strerror(code)) in error.message]
    return max(causes, key=len, default=_first_line(error))


def check_output(path: Path, suffix: str) -> None:
    with explained("write", path):
        # Keras reads its own extension only in lower case.
        if suffix != (path.suffix if suffix == ".keras" else path.suffix.lower()):
            raise ValueError(f"the extension must be {suffix}, got {path.suffix!r}")
        checked_target(path)


def write_bytes(path: Path, content: bytes) -> None:
    with explained("write", path), replacing(checked_target(path)) as file:
        file.write(content)
