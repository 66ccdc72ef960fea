"""Loading the library, choosing an instruction set, and the docstrings' examples."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import SIMD_LEVELS
from tf_flexops import _library, ops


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


@pytest.mark.skipif(not shutil.which("nm"), reason="nm is not installed")
def test_tensorflow_provides_only_its_own_symbols():
    """Its wheels differ in what else they export, so the library would not load under all."""
    command = ["nm", "--dynamic", "--undefined-only", "--demangle", fx.library_path()]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    taken = re.findall(r" U (.*)@+tensorflow$", listing, flags=re.MULTILINE)
    assert taken
    own = r"\b(tensorflow|xla|tsl|absl|google|stream_executor)::"
    assert [name for name in taken if not re.search(own, name)] == []


@pytest.mark.skipif(not shutil.which("objdump"), reason="objdump is not installed")
def test_wide_instructions_stay_in_the_functions_of_their_level():
    """Otherwise an older CPU would die of an illegal instruction, which no test here could see."""
    command = ["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", fx.library_path()]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^[0-9a-f]+ <(.*)>:$", listing, flags=re.MULTILINE)
    functions = list(zip(parts[::2], parts[1::2], strict=True))
    for instruction, allowed in [
        # AVX, and the bit manipulation that comes with AVX2.
        (
            r":\t(v|(andn|blsr|bzhi|mulx|pdep|pext|rorx|sarx|sh[lr]x) )",
            r"N_AVX[23]|SimdLevel\)[12]",
        ),
        (r"%zmm|%k[0-7]|%[xy]mm(1[6-9]|[23]\d)", r"N_AVX3|SimdLevel\)2"),
    ]:
        users = [name for name, code in functions if re.search(instruction, code)]
        assert users
        assert [name for name in users if not re.search(allowed, name)] == []


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.iter_modules(ops.__path__) if module.name[0] != "_"]
)
def test_docstring_examples(name):
    results = doctest.testmod(importlib.import_module(f"{ops.__name__}.{name}"))
    assert results.attempted > 0
    assert results.failed == 0
