"""Which implementations of the kernels this machine can run. Tests are made only for those."""

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import ROOT, SIMD_LEVELS

EMULATOR_PROGRAMS = ROOT / "bazel-bin" / "tests" / "gpu"


def _cpu_lacks(level):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEXOPS_SIMD", level)
        try:
            fx.simd_level()
        except ValueError:
            return True
    return False


def _reasons_for_absence():
    reasons = {level: "this CPU lacks it" for level in SIMD_LEVELS if _cpu_lacks(level)}
    if not fx.built_with_cuda():
        reasons["gpu"] = reasons["cuda build"] = "built without CUDA"
    elif not tf.config.list_physical_devices("GPU"):
        reasons["gpu"] = "TensorFlow sees no GPU"
    if not (EMULATOR_PROGRAMS / "emulated").exists():
        reasons["emulator"] = "not built; `make test` builds it"
    return reasons


ABSENT = _reasons_for_absence()


def present(*names):
    return [name for name in names if name not in ABSENT]
