"""Every raw op and every public function is described in tests/descriptions."""

import inspect
import sys
from operator import attrgetter

import pytest

import tf_flexops as fx
from tests import descriptions
from tests.descriptions import FUNCTIONS, RAW_OPS
from tests.descriptions._schema import Function
from tf_flexops._library import raw_ops

NO_OPS = {"built_with_cuda", "library_path", "simd_level"}


def check_that_all_is_described():
    fallbacks = [name for name in vars(raw_ops) if name.endswith("_eager_fallback")]
    registered = {name.removesuffix("_eager_fallback") for name in fallbacks}
    public = [*fx.__all__, *(f"compat.user_ops.{name}" for name in fx.compat.user_ops.__all__)]
    functions = {name for name in public if inspect.isroutine(attrgetter(name)(fx))} - NO_OPS
    described = {op.python_name for op in RAW_OPS.values() if op.examples}
    described |= {name for name, function in FUNCTIONS.items() if function.cases}
    missing = sorted((registered | functions) - described)
    assert not missing, f"describe {missing} in a file of tests/descriptions"
    assert described == registered | functions


def test_all_is_described():
    check_that_all_is_described()


def test_a_raw_op_with_no_description_is_noticed(monkeypatch):
    monkeypatch.delitem(RAW_OPS, "Flexops>Normals")
    with pytest.raises(AssertionError, match=r"describe .*'flexops_normals'"):
        check_that_all_is_described()


def test_a_new_function_with_no_description_is_noticed(monkeypatch):
    monkeypatch.setattr(fx, "smooth", lambda points: points, raising=False)
    monkeypatch.setattr(fx, "__all__", [*fx.__all__, "smooth"])
    with pytest.raises(AssertionError, match=r"describe .*'smooth'"):
        check_that_all_is_described()


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Adds a file that describes the function of a given name."""

    def add(name):
        header = "from tests.descriptions._schema import Function"
        (tmp_path / "added.py").write_text(f"{header}\nDESCRIPTIONS = [Function({name!r}, {{}})]")
        monkeypatch.setattr(descriptions, "__path__", [*descriptions.__path__, str(tmp_path)])

    yield add
    del sys.modules["tests.descriptions.added"]


def test_a_new_file_is_found(add_file):
    add_file("smooth")
    assert descriptions.discover(Function).keys() == {*FUNCTIONS, "smooth"}


def test_a_second_description_cannot_hide_the_first(add_file):
    add_file("knn")
    with pytest.raises(ValueError, match="knn is described twice"):
        descriptions.discover(Function)
