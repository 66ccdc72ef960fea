"""The docstrings' examples run."""

import doctest
import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import ROOT

GIVEN_NAMES = {"np": np, "tf": tf, "keras": keras, "fx": fx}


def find_examples():
    for path in sorted(ROOT.glob("tf_flexops/**/*.py")):
        if ">>>" in path.read_text():
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            found = doctest.DocTestFinder().find(
                importlib.import_module(name), extraglobs=GIVEN_NAMES
            )
            yield from (docstring for docstring in found if docstring.examples)


@pytest.mark.parametrize("docstring", list(find_examples()), ids=lambda docstring: docstring.name)
def test_example_runs(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(docstring, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)
