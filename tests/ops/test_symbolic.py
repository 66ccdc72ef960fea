"""A function that is called on a symbolic Keras tensor says what to use instead."""

import inspect
import operator
import re

import keras
import numpy as np
import pytest

import tf_flexops as fx

MODULES = {"fx": fx, "user_ops": fx.compat.user_ops, "raw_ops": fx.compat.raw_ops}
FUNCTIONS = {
    f"{prefix}.{name}": function
    for prefix, module in MODULES.items()
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
    and inspect.signature(function).parameters
}
WITHOUT_LAYER = {"fx.chamfer_distance", "fx.estimate_normals"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_names_a_layer_that_exists(name):
    function = FUNCTIONS[name]
    for parameter in inspect.signature(function).parameters:
        with pytest.raises(TypeError, match=f"^{function.__name__} .*symbolic") as error:
            function(**{parameter: keras.Input((None, 3))})
    if name in WITHOUT_LAYER:
        assert "keras.layers.Lambda" in str(error.value)
    else:
        [path] = re.findall(r"Use the layer fx\.([\w.]+)", str(error.value))
        assert issubclass(operator.attrgetter(path)(fx), keras.layers.Layer)
        assert path.startswith("layers." if name.startswith("fx.") else "compat.layers.")


def test_by_position_ragged_and_inside_a_list():
    points = keras.Input((None, 3))
    with pytest.raises(ValueError, match=r"fx\.layers\.KNN "):
        fx.knn(np.zeros((1, 4, 3)), 2, points)
    with pytest.raises(ValueError, match=r"fx\.layers\.FlexPool "):
        fx.flex_pool(np.zeros((4, 3)), keras.Input((None,), dtype="int32", ragged=True))
    with pytest.raises(ValueError, match=r"fx\.layers\.Pack "):
        fx.pack([np.zeros((1, 4, 3)), points])


def test_the_advice_for_a_function_without_a_layer_works(rng):
    points = keras.Input((None, 3), dtype="float64")
    normals = keras.layers.Lambda(fx.estimate_normals, autocast=False)(points)
    clouds = rng.normal(size=(2, 20, 3)) + 6e6
    np.testing.assert_array_equal(keras.Model(points, normals)(clouds), fx.estimate_normals(clouds))


@pytest.mark.parametrize("function", [fx.estimate_normals, lambda x: fx.chamfer_distance(x, x)])
def test_a_warning_points_at_the_caller_and_not_at_the_wrapper(function):
    with pytest.warns(UserWarning, match="precision is already lost") as caught:
        function(np.zeros((4, 3), np.float16))
    assert [warning.filename for warning in caught] == [__file__]
