"""Progress on a terminal, and elsewhere."""

import sys

import pytest

from tf_flexops.segmentation.progress import Progress


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_bar_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Progress(True, None) as progress:
        progress.advance(1200, 0.5, 83)
        progress.report(1200, 80, 83, {"loss": 0.25, "validation_iou": 0.75})
    text = capsys.readouterr().out
    assert "1200   0.250           0.750     1:23" in text
    assert ("step 1,200, 1:23 left" in text) == ("\x1b" in text) == is_terminal
