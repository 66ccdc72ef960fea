"""Importing the package when Keras is set to another backend."""

import runpy
import subprocess
import sys

import keras
import pytest

from tests.helpers import ROOT
from tf_flexops import _backend


def test_a_backend_that_has_loaded_is_refused(monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setattr(keras.config, "backend", lambda: "torch")
    with pytest.raises(ImportError, match=r"set to 'torch' \(see ~/.keras/keras.json\)"):
        runpy.run_path(_backend.__file__)


def test_a_backend_is_refused_even_if_it_is_not_installed(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    command = [sys.executable, "-c", "import tf_flexops"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith(
        "ImportError: tf_flexops needs Keras to run on TensorFlow, but it is set to 'jax'"
    )
