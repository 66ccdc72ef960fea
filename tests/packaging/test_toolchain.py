"""What a user is told when the build tools cannot be fetched, and what the package declares."""

import importlib.util
import sys

import pytest

from tests.helpers import ROOT


@pytest.fixture
def project():
    return pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())


def test_the_dependency_group_matches_the_extra(project):
    assert project["dependency-groups"]["cli"] == project["project"]["optional-dependencies"]["cli"]


def test_an_isolated_build_is_given_its_fetcher(project, toolchain):
    assert toolchain.RATTLER in project["build-system"]["requires"]


def test_a_python_without_pip_is_told_what_to_install(toolchain, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(SystemExit, match="The build needs 'py-rattler"):
        toolchain.fetch("highway")


def test_a_failed_fetch_names_the_channel_and_is_tried_again(toolchain, capfd):
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"highway from file:.*FLEXOPS_CONDA_CHANNEL"):
            toolchain.fetch("highway")
        assert "/channel" in capfd.readouterr().err  # rattler's own account


@pytest.mark.parametrize(("name", "cause"), [("my cache", "a space"), ("file/x", "Not a dir")])
def test_an_unusable_cache_is_named(toolchain, monkeypatch, tmp_path, name, cause):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLEXOPS_CACHE", str(tmp_path / name))
    with pytest.raises(SystemExit, match=f"{cause}.*Set FLEXOPS_CACHE"):
        toolchain.fetch("highway")
