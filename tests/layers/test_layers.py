"""What every layer must do."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_same, position_types, traced
from tests.layers.layer_cases import (
    LAYER_CASES,
    RAGGED_CASES,
    WITHOUT_XLA,
    apply,
    loose_shape,
    split_arguments,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=LAYER_CASES)
def case(request):
    return LAYER_CASES[request.param]


class Subclassed(keras.Model):
    def __init__(self, layer):
        super().__init__(autocast=False)
        self.layer = layer

    def call(self, inputs):
        return apply(self.layer, inputs)


def test_every_layer_has_a_case():
    cases = LAYER_CASES | RAGGED_CASES
    assert {case.layer.__name__ for case in cases.values()} == set(fx.layers.__all__)


@position_types
def test_takes_numpy_arrays(case, position_type):
    layer, inputs = case.make(), case.inputs(position_type=position_type)
    output = apply(layer, {name: value.numpy() for name, value in inputs.items()})
    assert_same(output, case.expected(layer, **inputs))


@position_types
@pytest.mark.parametrize(
    "policy", ["float32", "float64", "bfloat16", "mixed_float16", "mixed_bfloat16"], indirect=True
)
def test_models_never_narrow_positions(case, policy, position_type):
    functional = case.functional_model(position_type)
    subclassed = Subclassed(case.make())
    for model, layer in [(functional, functional.layers[-1]), (subclassed, subclassed.layer)]:
        for n in (20, 33):
            inputs = case.inputs(n, position_type)
            assert_same(model(inputs), case.expected(layer, **inputs))
        assert layer.dtype_policy.name == policy
        assert all(weight.dtype == layer.variable_dtype for weight in layer.weights)
    outputs = tf.nest.flatten(functional(inputs))
    assert [symbol.dtype for symbol in functional.outputs] == [x.dtype.name for x in outputs]


def test_output_shape(case):
    layer, inputs = case.make(), case.inputs()
    for tensors in (inputs, case.symbols()):
        listed, keywords = split_arguments({name: tuple(x.shape) for name, x in tensors.items()})
        symbols = {name: keras.KerasTensor(x.shape, x.dtype) for name, x in tensors.items()}
        # Some sizes depend on the data, and only symbolic outputs leave those open.
        outputs = apply(layer, symbols if case.batch == () else tensors)
        shapes = tf.nest.map_structure(lambda x: tuple(x.shape), outputs)
        if case.layer in (fx.layers.KNN, fx.layers.KNNInterpolate, fx.layers.Cumsum):
            keywords = {}  # their outputs' shapes do not depend on the splits
        keywords = {f"{name}_shape": shape for name, shape in keywords.items()}
        assert layer.compute_output_shape(listed, **keywords) == shapes


def test_config_round_trip(case):
    layer, inputs = case.make(name="mine", dtype="mixed_bfloat16", trainable=False), case.inputs()
    output = apply(layer, inputs)
    text = json.dumps(keras.saving.serialize_keras_object(layer))
    copy = keras.saving.deserialize_keras_object(json.loads(text))
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    assert all(getattr(copy, name) is not None for name in case.config)
    copy.set_weights(layer.get_weights())
    assert_same(apply(copy, inputs), output)


def test_is_built_inside_tf_function(case):
    layer = case.make()
    specs = {name: tf.TensorSpec(loose_shape(x), x.dtype) for name, x in case.inputs().items()}
    function = tf.function(lambda x: apply(layer, x), input_signature=[specs], autograph=False)
    for inputs in (case.inputs(20), case.inputs(33)):
        assert_same(function(inputs), case.expected(layer, **inputs))


def test_once_built_needs_only_ranks(case):
    layer, inputs = case.make(), case.inputs()
    expected = apply(layer, inputs)
    assert_same(traced(lambda **x: apply(layer, x), inputs, "rank")(inputs), expected)


def test_in_a_dataset(case):
    layer, inputs = case.make(), case.inputs()
    with tf.device("/CPU:0"):
        expected = apply(layer, inputs)
    function = tf.autograph.experimental.do_not_convert(lambda x: apply(layer, x))
    assert_same(tf.data.Dataset.from_tensors(inputs).map(function).get_single_element(), expected)


@pytest.mark.parametrize("name", WITHOUT_XLA)
def test_asking_for_xla_falls_back(name):
    case = LAYER_CASES[name]
    model, inputs = case.functional_model(), case.inputs()
    assert model.layers[-1].supports_jit is False
    with pytest.warns(UserWarning, match="Proceeding with `jit_compile=False`"):
        model.compile(jit_compile=True)
    assert_same(model.predict_on_batch(inputs), case.expected(model.layers[-1], **inputs))


def test_wrong_number_of_inputs(case):
    with pytest.raises(ValueError, match=rf"{case.layer.__name__} takes \[.*got 5 input"):
        case.make()([tf.zeros((2, 3))] * 5)


def test_autocast_cannot_be_turned_on(case):
    with pytest.raises(ValueError, match="autocast must be False"):
        case.make(autocast=True)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision_finds_the_neighbours_of_float32(policy):
    points = (5000 + 0.01 * np.indices((6, 6, 6)).reshape(3, -1).T).astype(np.float32)[None]
    positions = keras.Input((None, 3), dtype="float32")
    model = keras.Model(positions, fx.layers.KNN(8)(positions))
    assert_array_equal(model.predict(points, verbose=0), fx.knn(points, 8).indices)


def test_voxels_without_features_are_saved_and_exported(rng, tmp_path):
    positions = keras.Input(batch_shape=(None, 3))
    voxels = fx.layers.VoxelDownsample(0.5)(positions)
    assert voxels.features is None
    model = keras.Model(positions, [voxels.points, voxels.inverse])
    points = rng.random((30, 3), np.float32)
    expected = fx.voxel_downsample(points, 0.5)[::2]
    assert_same(model(points), expected)
    model.save(tmp_path / "model.keras")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(points), expected)
    model.export(tmp_path / "exported", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_same(exported.serve(points), expected)


def test_a_subclassed_model_that_narrows_positions_is_warned_of():
    class Careless(keras.Model):
        def call(self, positions):
            return self.knn(positions)

    model = Careless(dtype="mixed_float16")
    model.knn = fx.layers.KNN(2)
    with pytest.warns(UserWarning, match="precision is already lost.*autocast=False"):
        model(tf.zeros((1, 4, 3)))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fx.layers.KNN(0), ValueError, "k must be at least 1"),
        (lambda: fx.layers.KNN(2.5), TypeError, "k must be a Python integer"),
        (lambda: fx.layers.KNN(2, radius=-1), ValueError, "radius must be 0 or more"),
        (lambda: fx.layers.KNN(2, radius="near"), TypeError, "radius must be a number"),
        (lambda: fx.layers.FlexConv(0), ValueError, "filters must be at least 1"),
        (lambda: fx.layers.FlexConv(1, offset_scale=np.inf), ValueError, "offset_scale must be"),
        (lambda: fx.layers.FlexConv(1, offset_scale=None), TypeError, "offset_scale must be"),
        (lambda: fx.layers.FlexPool("min"), ValueError, "reduction must be one of"),
        (lambda: fx.layers.GlobalPool("min"), ValueError, "reduction must be one of"),
        (lambda: fx.layers.Group("x"), TypeError, "fill_value must be a number"),
        (lambda: fx.layers.Downsample(1.5), ValueError, "ratio must be above 0 and at most 1"),
        (lambda: fx.layers.Downsample(1, "grid"), ValueError, "method must be one of"),
        (lambda: fx.layers.VoxelDownsample(np.nan), ValueError, "voxel_size must be above 0"),
        (lambda: fx.layers.KNNInterpolate(0), ValueError, "k must be at least 1"),
        (lambda: fx.layers.Cumsum(1.0), TypeError, "axis must be an integer"),
        (lambda: fx.layers.Cumsum(reverse="no"), TypeError, "reverse must be True or False"),
        (lambda: fx.layers.OneHot(0), ValueError, "depth must be at least 1"),
        (lambda: fx.layers.OneHot(2, on_value="x"), TypeError, "on_value must be a number"),
        (lambda: fx.layers.OneHot(2, 0.9, dtype="int32"), ValueError, "on_value must fit"),
        (lambda: fx.layers.FilterEncode("OOHW"), ValueError, "layout must be a permutation"),
        (lambda: fx.layers.FilterDecode(None), TypeError, "layout must be a string"),
    ],
)
def test_bad_constructor_argument(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (fx.layers.FlexConv(2), [(9, None), (9, 3), (9, 4)], "features must have a known last"),
        (fx.layers.FlexConv(2), [(9, 2), (9, None), (9, 4)], "positions must have a known last"),
        (fx.layers.FlexConv(2), [(9, 2), (9, 3), (9, 4, 1)], "neighbors must have rank 2 or 3"),
        (fx.layers.FlexConv(2), [(8, 2), (9, 3), (9, 4)], "features must have shape"),
        (fx.layers.KNN(2), [(9, 3), (9, 2)], "queries must have shape"),
        (fx.layers.GlobalPool(), [(9, 2), (8, 3)], "positions must have a row for each"),
        (fx.layers.Cumsum(3), [(9, 2)], r"axis must be in \[-3, 3\)"),
        (fx.layers.FilterEncode("NCHW"), [(9, 2)], r"x must have shape \[N, C, H, W\]"),
    ],
)
def test_wrong_shapes_show_when_the_model_is_made(layer, shapes, message):
    types = ["float32", "float32", "int32"]
    with pytest.raises(ValueError, match=message):
        layer([keras.Input(shape, dtype=t) for shape, t in zip(shapes, types, strict=False)])
