"""Loading the library and choosing an instruction set."""

import os
import re
import runpy
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_flexops as fx
from tests.helpers import SIMD_LEVELS, tool_output
from tf_flexops import _library


def test_another_tensorflow_minor_version_is_an_import_error(monkeypatch):
    built = ".".join(tf.__version__.split(".")[:2])
    monkeypatch.setattr(tf, "__version__", "2.99.1")
    with pytest.raises(ImportError, match=rf"TensorFlow .*{built}.* 2\.99\.1 .*pip install"):
        runpy.run_path(_library.__file__)


def test_another_patch_release_is_accepted(monkeypatch):
    monkeypatch.setattr(tf, "__version__", ".".join([*tf.__version__.split(".")[:2], "99"]))
    assert str(_library._find()) == fx.library_path()


def test_a_missing_library_is_an_import_error(tmp_path):
    with pytest.raises(ImportError, match=r"has not been built.*make build"):
        runpy.run_path(shutil.copy(_library.__file__, tmp_path))


def test_a_level_can_be_forced(simd_level):
    assert fx.simd_level() == simd_level


def test_levels_follow_the_cpu(monkeypatch):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    has_avx2 = flags >= {"avx2", "fma", "bmi1", "bmi2"}
    has_avx512 = has_avx2 and flags >= {f"avx512{name}" for name in ("f", "cd", "vl", "dq", "bw")}
    best = has_avx2 + has_avx512
    monkeypatch.delenv("FLEXOPS_SIMD", raising=False)
    assert fx.simd_level() == SIMD_LEVELS[best]
    for level in SIMD_LEVELS[best + 1 :]:
        monkeypatch.setenv("FLEXOPS_SIMD", level)
        with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="only up to"):
            fx.knn([[0.0]], 1)


def test_an_unknown_level_is_an_error(monkeypatch):
    monkeypatch.setenv("FLEXOPS_SIMD", "neon")
    message = "FLEXOPS_SIMD must be avx512, avx2 or baseline, got 'neon'"
    with pytest.raises(ValueError, match=message):
        fx.simd_level()
    with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match=message):
        fx.knn([[0.0]], 1)


def test_the_build_is_as_asked_for():
    devices = {k.device_type for k in kernels.get_registered_kernels_for_op("Flexops>Knn").kernel}
    assert ("GPU" in devices) == fx.built_with_cuda()
    if os.environ.get("FLEXOPS_CUDA"):
        assert fx.built_with_cuda() == (os.environ["FLEXOPS_CUDA"] == "1")
    assert not Path(fx.library_path()).with_name("cuda_failure.txt").exists()


def test_the_library_loads_wherever_tensorflow_does():
    """The limits are those of manylinux_2_27."""
    limits = {"GLIBC": (2, 27), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
    listing = tool_output("objdump", "--private-headers", fx.library_path())
    needed = re.findall(r" ([A-Z]+)_([\d.]+)$", listing, flags=re.MULTILINE)
    assert {"GLIBC", "GLIBCXX"} <= dict(needed).keys()
    assert [(a, b) for a, b in needed if tuple(map(int, b.split("."))) > limits[a]] == []
    assert not re.search("RPATH|RUNPATH", listing)


def test_tensorflow_provides_only_its_own_symbols():
    """Its wheels differ in what else they export, so the library would not load under all."""
    listing = tool_output("nm", "--dynamic", "--undefined-only", "--demangle", fx.library_path())
    taken = re.findall(r" U (.*)@+tensorflow$", listing, flags=re.MULTILINE)
    assert taken
    own = r"\b(tensorflow|xla|tsl|absl|google|stream_executor)::"
    assert [name for name in taken if not re.search(own, name)] == []


def test_wide_instructions_stay_in_the_functions_of_their_level():
    """Otherwise an older CPU would die of an illegal instruction, which no test here could see."""
    options = ["--disassemble", "--demangle", "--no-show-raw-insn"]
    listing = tool_output("objdump", *options, fx.library_path())
    _, *parts = re.split(r"^[0-9a-f]+ <(.*)>:$", listing, flags=re.MULTILINE)
    functions = list(zip(parts[::2], parts[1::2], strict=True))
    for instruction, allowed in [
        # AVX, and the bit manipulation that comes with AVX2.
        (
            r":\t(v|(andn|blsr|bzhi|mulx|pdep|pext|rorx|sarx|sh[lr]x) )",
            r"N_AVX[23]|SimdLevel\)[12]",
        ),
        (r"%zmm|%k[0-7]|%[xy]mm(1[6-9]|[23]\d)", r"N_AVX3|SimdLevel\)2"),
        (r":\tv\w*bf16", r"N_AVX3::NativeDot"),
    ]:
        users = [name for name, code in functions if re.search(instruction, code)]
        assert users
        assert [name for name in users if not re.search(allowed, name)] == []
