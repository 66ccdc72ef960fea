"""How the build decides on CUDA."""

import importlib

import pytest

from tests.helpers import ROOT


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    for name in ("FLEXOPS_CUDA", "FLEXOPS_CUDA_ARCHS", "FLEXOPS_CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return importlib.import_module("cuda_settings")


def codes(cuda):
    return " ".join(flag.rpartition("=")[2] for flag in cuda.architecture_flags())


@pytest.mark.parametrize(
    ("choice", "driver", "wanted"),
    [("", True, True), ("", False, False), ("0", True, False), ("1", False, True)],
)
def test_cuda_follows_the_driver_unless_overridden(cuda, monkeypatch, choice, driver, wanted):
    monkeypatch.setenv("FLEXOPS_CUDA", choice)
    monkeypatch.setattr(cuda, "has_driver", lambda: driver)
    assert cuda.is_wanted() == wanted


def test_every_card_from_sm_75_on_has_code_or_ptx(cuda):
    assert codes(cuda) == "sm_75 sm_80 sm_86 sm_89 sm_90 sm_120 compute_90 compute_120"


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("90", "sm_90 compute_90"),
        ("120", "sm_120 compute_120"),
        ("8.6; sm_80", "sm_80 sm_86 compute_86"),
    ],
)
def test_the_architectures_can_be_narrowed(cuda, monkeypatch, listed, expected):
    monkeypatch.setenv("FLEXOPS_CUDA_ARCHS", listed)
    assert codes(cuda) == expected


def test_a_toolkit_of_the_user_is_used(cuda, monkeypatch, tmp_path):
    for path in (tmp_path / "bin" / "nvcc", tmp_path / "lib64" / "libcudart_static.a"):
        path.parent.mkdir()
        path.touch()
    monkeypatch.setenv("FLEXOPS_CUDA", "1")
    monkeypatch.setenv("FLEXOPS_CUDA_HOME", str(tmp_path))
    settings = cuda.from_environment()
    assert settings["FLEXOPS_NVCC_COMMAND"].startswith(f"{tmp_path}/bin/nvcc ")
    assert settings["FLEXOPS_CUDART"] == f"{tmp_path}/lib64/libcudart_static.a"


@pytest.mark.parametrize("name", ["FLEXOPS_CUDA", "FLEXOPS_CUDA_ARCHS", "FLEXOPS_CUDA_HOME"])
def test_a_bad_setting_is_named(cuda, monkeypatch, name):
    monkeypatch.setenv("FLEXOPS_CUDA", "1")
    monkeypatch.setenv(name, "hopper")
    with pytest.raises(SystemExit, match=f"{name} must be .*hopper"):
        cuda.from_environment()
