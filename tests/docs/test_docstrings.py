"""Every public name has a whole docstring in Keras's manner, and every example runs."""

import doctest
import importlib
import inspect
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import ROOT

GIVEN_NAMES = {"np": np, "tf": tf, "keras": keras, "fx": fx}


def public_members(module, path):
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public_members(member, f"{path}.{name}")
        else:
            yield f"{path}.{name}", member


PUBLIC = dict(public_members(fx, "fx"))


def docstrings_with_examples():
    """The example of a public name may not lean on the names of the module that defines it."""
    public = {f"{member.__module__}.{member.__qualname__}" for member in PUBLIC.values()}
    for path in sorted(ROOT.glob("tf_flexops/**/*.py")):
        if ">>>" not in path.read_text():
            continue
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        module = importlib.import_module(name)
        for docstring in doctest.DocTestFinder().find(module, globs={}):
            is_public = {docstring.name, docstring.name.rpartition(".")[0]} & public
            docstring.globs |= GIVEN_NAMES if is_public else vars(module) | GIVEN_NAMES
            if docstring.examples:
                yield docstring


EXAMPLES = list(docstrings_with_examples())


@pytest.mark.parametrize("docstring", EXAMPLES, ids=lambda docstring: docstring.name)
def test_example_runs(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(docstring, out=report.append)
    assert not result.failed, "".join(report)
    assert result.attempted
    assert not any(example.options.get(doctest.SKIP) for example in docstring.examples)


def sections_of(docstring):
    _, *parts = re.split(r"^([A-Z][a-z]+(?: [a-z]+)?):$", docstring, flags=re.MULTILINE)
    return {
        title: text for title, text in zip(parts[::2], parts[1::2], strict=True) if text.strip()
    }


def entries_of(section):
    return set(re.findall(r"^    \*{0,2}(\w+): +\S", section, flags=re.MULTILINE))


def gaps_in(path, member):
    """What the docstring lacks. One that is only inherited counts as none."""
    docstring = inspect.cleandoc(member.__doc__ or "")
    sections, signature = sections_of(docstring), inspect.signature(member)
    if not re.match(r".+\.\n\n", docstring):
        yield "a summary of one line"

    is_record = inspect.isclass(member) and issubclass(member, tuple)
    described = entries_of(sections.get("Attributes" if is_record else "Args", ""))
    parameters = set(signature.parameters)
    yield from (f"the argument {name}" for name in sorted(parameters - described - {"kwargs"}))
    yield from (f"a parameter for the entry {name}" for name in sorted(described - parameters))

    titles = []
    if inspect.isclass(member) and issubclass(member, keras.Layer):
        titles = ["Input shape", "Output shape"]
        _self, _inputs, *keywords = inspect.signature(member.call).parameters
        for name in keywords:
            if name not in ("training", "mask") and not re.search(rf"\b{name}\b", docstring):
                yield f"the call argument {name}"
    elif not inspect.isclass(member) and signature.return_annotation is not None:
        titles = ["Returns"]
    yield from (f"the section {title}" for title in titles if title not in sections)

    examples = doctest.DocTestParser().get_examples(
        sections.get("Example") or sections.get("Examples", "")
    )
    if not any(re.search(rf"{re.escape(path)}\b", example.source) for example in examples):
        yield f"an example that uses {path}"


@pytest.mark.parametrize("path", PUBLIC)
def test_docstring_is_whole(path):
    member = PUBLIC[path]
    assert list(gaps_in(path, member)) == []
    assert f"{member.__module__}.{member.__qualname__}" in {example.name for example in EXAMPLES}


def test_gaps_are_found():
    def function(points, k) -> int:
        """Counts.

        Args:
            points: The points.
            radius: No longer a parameter.

        Example:

        >>> fx.other()
        """

    class Layer(fx.layers.KNN):
        def __init__(self, k, **kwargs): ...
        def call(self, inputs, row_splits=None, training=False): ...

    assert list(gaps_in("fx.function", function)) == [
        "the argument k",
        "a parameter for the entry radius",
        "the section Returns",
        "an example that uses fx.function",
    ]
    assert list(gaps_in("fx.Layer", Layer)) == [
        "a summary of one line",
        "the argument k",
        "the call argument row_splits",
        "the section Input shape",
        "the section Output shape",
        "an example that uses fx.Layer",
    ]
