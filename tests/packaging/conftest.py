import importlib
import os

import pytest

from tests.helpers import ROOT


@pytest.fixture
def toolchain(monkeypatch, tmp_path):
    """The module, with an empty cache and a channel that has no packages."""
    monkeypatch.syspath_prepend(ROOT / "tools")
    for name in [name for name in os.environ if name.startswith("FLEXOPS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FLEXOPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FLEXOPS_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    return importlib.import_module("toolchain")
