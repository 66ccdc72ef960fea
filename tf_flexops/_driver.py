"""Looks for NVIDIA's driver. The build runs this file too, so it imports nothing of the package."""

import ctypes
from pathlib import Path


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Path("/proc/driver/nvidia/version").exists()
    return True
