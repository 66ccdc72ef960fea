"""The Python blocks of each page run in order, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

import tf_flexops as fx
from tests.helpers import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# test_networks.py runs the U-Net's page, and checks what it learns.
WITH_CODE = [page for page, text in PAGES.items() if "```python" in text and page != "docs/unet.md"]


@pytest.mark.parametrize("page", WITH_CODE)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.S | re.M)
    assert len(blocks) == PAGES[page].count("```python")
    monkeypatch.chdir(tmp_path)
    here, *elsewhere = "\n".join(blocks).split("# In a new process.")
    exec(compile(here, page, "exec"), {})
    for program in elsewhere:
        check = "import sys; assert 'tf_flexops' not in sys.modules"
        subprocess.run([sys.executable, "-c", f"{program}\n{check}"], check=True)


def undocumented(pattern, module):
    text = "\n".join(PAGES.values())
    return [name for name in module.__all__ if not re.search(pattern.format(name), text)]


def test_every_public_name_is_documented():
    assert undocumented(r"fx\.{}\b", fx) == []
    assert undocumented(r"`(fx\.layers\.)?{}\(", fx.layers) == []
    assert undocumented(r"`{}\(", fx.models) == []
    assert undocumented(r"`{}\(", fx.segmentation) == []
    for name in fx.compat.__all__:
        assert undocumented(rf"`{name}\.{{}}\(", getattr(fx.compat, name)) == []


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.S | re.M)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path, broken = ROOT / page, []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(path)):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []
