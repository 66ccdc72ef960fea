"""Loads the package in a process that runs nothing but the `flexops` command.

The command runs this file by its path, since importing it would load TensorFlow first. These
settings hold for the whole process, so the package must not make them in a user's program.
"""

import ctypes
import gc
import importlib
import mmap
import os
import resource
import sys

# TensorFlow and Keras load these if they are installed, for features that the command never uses.
_OPTIONAL = ("IPython", "PIL", "jax", "matplotlib", "pandas", "scipy", "sklearn")
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_HUGE_HEAP = 3 << 30  # in bytes; a page takes no memory until it is used
# TensorFlow calls malloc_trim, which would cut the heap off if nothing were allocated beyond it.
_FENCE = 16 << 20


def start() -> None:
    # NumPy's matrices are small here, and its idle threads would spin on TensorFlow's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _reuse_freed_memory()
    _load_package()


def _reuse_freed_memory() -> None:
    """By default, each large array comes fresh from the system, at a fault for every page."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)  # the arenas of other threads cannot hold large arrays
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if any(limit != resource.RLIM_INFINITY for limit in limits):
        return  # even memory that is never used would count
    libc.valloc.restype = ctypes.c_void_p
    if heap := ctypes.c_void_p(libc.valloc(size := ctypes.c_size_t(_HUGE_HEAP))):
        libc.madvise(heap, size, mmap.MADV_HUGEPAGE)
        libc.valloc(_FENCE)
        libc.free(heap)


def _load_package() -> None:
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None fails an import
    # The modules' objects live to the end, so it is wasted work to search them for garbage.
    gc.disable()
    try:
        importlib.import_module("tf_flexops")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
