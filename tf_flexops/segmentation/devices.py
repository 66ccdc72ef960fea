"""Finds out where the work will run, so that nobody with a GPU is on the CPU without knowing."""

import os
import warnings

import tensorflow as tf

from tf_flexops._driver import has_nvidia_driver
from tf_flexops._idle_gpu import REINSTALL, gpus_are_hidden
from tf_flexops._library import built_with_cuda, simd_level
from tf_flexops.ops.search import knn


def describe() -> str:
    """Names the device in use, and warns of a GPU that is left idle.

    Raises:
        ValueError: if the kernels cannot run on the GPU that TensorFlow uses.
    """
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        if gpus_are_hidden():
            return f"CPU ({simd_level()}), since CUDA_VISIBLE_DEVICES hides every GPU"
        if has_nvidia_driver():
            warnings.warn(
                "this machine has an NVIDIA driver, but TensorFlow sees no GPU, so the CPU does "
                f"the work. {_advice_for_an_unseen_gpu()}",
                stacklevel=2,
            )
        return f"CPU ({simd_level()})"
    card = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unknown card")
    if not built_with_cuda():
        warnings.warn(
            f"TensorFlow sees a GPU ({card}), but tf_flexops was built without CUDA, so the CPU "
            f"does most of the work. {REINSTALL}",
            stacklevel=2,
        )
        return f"CPU ({simd_level()}), with GPU:0 ({card}) for TensorFlow's own ops only"
    try:
        knn([[0.0]], 1).indices.numpy()
    except tf.errors.OpError as error:
        raise ValueError(f"cannot use GPU:0 ({card}): {error.message}") from error
    return f"GPU:0 ({card})"


def _advice_for_an_unseen_gpu() -> str:
    version = ".".join(tf.__version__.split(".")[:2])
    install = f"pip install 'tensorflow[and-cuda]=={version}.*'"
    if not tf.test.is_built_with_cuda():
        return f"This TensorFlow has no GPU support: uninstall tensorflow-cpu, and run {install}."
    check = "nvidia-smi lists a card"
    if chosen := os.environ.get("CUDA_VISIBLE_DEVICES"):
        check = f"CUDA_VISIBLE_DEVICES={chosen} names a card that nvidia-smi lists"
    return (
        f"TensorFlow needs its CUDA libraries, which come with the extra [cuda] or with {install}. "
        f"If it has them, check that {check}; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's reason."
    )
