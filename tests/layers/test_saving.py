"""Saved models give the same output in a new process, on another N."""

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import assert_same, dtype_policy, run_python
from tests.layers.layer_cases import LAYER_CASES, apply

MODELS = {name: (case, "float32", "float32") for name, case in LAYER_CASES.items()}
MODELS["mixed-precision"] = LAYER_CASES["FlexConv-strided"], "mixed_float16", "float64"


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    """The folder with the new process's outputs, and this process's outputs by name."""
    folder, expected = tmp_path_factory.mktemp("models"), {}
    for name, (case, policy, position_type) in MODELS.items():
        with dtype_policy(policy):
            model = case.functional_model(position_type)
        model(case.inputs(20, position_type))
        model.save(folder / f"{name}.keras")
        model.export(folder / f"{name}.exported", verbose=False)
        inputs = case.inputs(33, position_type)
        np.savez(folder / f"{name}.npz", **inputs)
        expected[name] = tf.nest.flatten(case.expected(model.layers[-1], **inputs))
    run_python("-m", "tests.layers.reload", folder, fx.library_path())
    return folder, expected


@pytest.mark.parametrize("form", ["keras", "exported"])
@pytest.mark.parametrize("name", MODELS)
def test_same_output(reloaded, name, form):
    folder, expected = reloaded
    outputs = [np.load(path) for path in sorted(folder.glob(f"{name}.{form}.*.npy"))]
    assert_same(outputs, expected[name])


@pytest.mark.parametrize(
    "name",
    ["FlexConv", "KPConv", "EdgeConv", "PointTransformer", "SparseConv", "PointBatchNormalization"],
)
def test_a_layer_that_was_not_built_refuses_its_saved_weights(name):
    case, store = LAYER_CASES[name], {}
    saved = case.make()
    apply(saved, case.inputs())
    saved.save_own_variables(store)
    fresh = case.make()
    for visit in (store, {}):  # Keras comes again, under a name that the file lacks
        with pytest.raises(ValueError, match="has saved weights, but was not built"):
            fresh.load_own_variables(visit)
