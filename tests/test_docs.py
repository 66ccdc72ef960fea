"""The Python blocks of each page run, in order."""

import re

import pytest

import tf_flexops as fx
from tests.helpers import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/ops.md", "docs/layers.md"])
def test_code_blocks_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_every_public_name_is_documented():
    ops, layers = ((ROOT / "docs" / page).read_text() for page in ("ops.md", "layers.md"))
    assert [name for name in fx.__all__ if f"fx.{name}" not in ops + layers] == []
    assert [name for name in fx.layers.__all__ if f"`{name}(" not in layers] == []
