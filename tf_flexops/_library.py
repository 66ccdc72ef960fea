"""Loads the compiled op library."""

import ctypes
from pathlib import Path

import tensorflow as tf

_PREFIX = "libflexops_tf"
_REBUILD = (
    "In a checkout of tf_flexops, run `pip install --force-reinstall --no-deps "
    "--no-build-isolation .` (or `make build`, to use it from the checkout)."
)


def _find() -> Path:
    """Compares versions first: under another TensorFlow, loading fails on an obscure symbol."""
    built = {
        path.stem.removeprefix(_PREFIX): path
        for path in Path(__file__).parent.glob(f"{_PREFIX}*.so")
    }
    if not built:
        raise ImportError(
            f"The op library has not been built in {Path(__file__).parent}. If you have installed "
            f"tf_flexops, start Python outside the checkout, which hides it. {_REBUILD}"
        )
    minor_version = ".".join(tf.__version__.split(".")[:2])
    if minor_version not in built:
        raise ImportError(
            f"tf_flexops was built for TensorFlow {' and '.join(sorted(built))}, but TensorFlow "
            f"{tf.__version__} is installed, so it must be rebuilt. {_REBUILD}"
        )
    return built[minor_version]


_PATH = _find()
raw_ops = tf.load_op_library(str(_PATH))


def library_path() -> str:
    """Returns the path of the compiled op library.

    A process that only serves a SavedModel does not need this package. It can load a copy of this
    file with `tf.load_op_library` instead.

    Returns:
        The path of the `.so` file. Its name includes the TensorFlow version that it was built for.

    Example:

    >>> import shutil
    >>> shutil.copy(fx.library_path(), "flexops.so")
    'flexops.so'
    """
    return str(_PATH)


def built_with_cuda() -> bool:
    """Returns whether the op library has GPU kernels.

    The answer depends on how the library was built, not on whether this machine has a GPU.

    Returns:
        `True` if the CUDA kernels are compiled in.

    Example:

    >>> use_gpu = fx.built_with_cuda() and tf.config.list_logical_devices("GPU")
    >>> with tf.device("/GPU:0" if use_gpu else "/CPU:0"):
    ...     fx.knn([[0.0], [1.0]], 2).indices.numpy().tolist()
    [[0, 1], [1, 0]]
    """
    query = ctypes.CDLL(library_path()).flexops_built_with_cuda
    query.restype = ctypes.c_bool
    return bool(query())


def xla_serves_visible_devices() -> bool:
    """Returns whether XLA may compile the ops for every device that TensorFlow can use."""
    query = ctypes.CDLL(library_path()).flexops_gpu_xla_obstacle
    query.restype = ctypes.c_char_p
    served = ("CPU",) if query() else ("CPU", "GPU")
    return all(device.device_type in served for device in tf.config.get_visible_devices())


def simd_level() -> str:
    """Returns the instruction set that the CPU kernels use.

    The kernels use the widest instruction set that the CPU has, unless the environment variable
    `FLEXOPS_SIMD` names another.

    Returns:
        `"avx512"`, `"avx2"` or `"baseline"`, which is SSE2.

    Raises:
        ValueError: If `FLEXOPS_SIMD` names a level that is unknown or that this CPU lacks.

    Example:

    >>> fx.simd_level() in ("avx512", "avx2", "baseline")
    True
    """
    query = ctypes.CDLL(library_path()).flexops_simd_level
    query.restype = ctypes.c_char_p
    ok = ctypes.c_bool()
    text: str = query(ctypes.byref(ok)).decode()
    if not ok:
        raise ValueError(text)
    return text
