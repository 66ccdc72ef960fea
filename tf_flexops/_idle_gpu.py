"""Tells a user who has an NVIDIA driver that the library has no kernels for it."""

import os
import warnings
from pathlib import Path

from tf_flexops._driver import has_nvidia_driver
from tf_flexops._library import built_with_cuda

# Without the options, pip would keep the build that it has, or has cached.
REINSTALL = (
    "Install tf_flexops again with FLEXOPS_CUDA=1 and pip's options --force-reinstall --no-deps "
    "--no-cache-dir."
)
_CUDA_FAILURE = Path(__file__).with_name("cuda_failure.txt")  # pip hides what a build prints


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def warn_of_missing_kernels() -> None:
    """Does not ask TensorFlow, which would start CUDA before the user has chosen a card."""
    if built_with_cuda() or gpus_are_hidden() or not has_nvidia_driver():
        return
    cause = ""
    if _CUDA_FAILURE.exists():
        cause = f" The build tried CUDA and failed: {_CUDA_FAILURE.read_text('utf-8')}"
    warnings.warn(
        "this machine has an NVIDIA driver, but tf_flexops was built for the CPU only."
        f"{cause} {REINSTALL} To stay on the CPU, set CUDA_VISIBLE_DEVICES=-1.",
        stacklevel=2,
    )
