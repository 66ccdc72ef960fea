"""The layers on ragged clouds and ragged neighbour lists."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.helpers import assert_same
from tests.layers.layer_cases import LAYER_CASES, RAGGED_CASES, apply, split_arguments, tensors
from tests.xla_helpers import CPU, GPU, pretend

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CASES = LAYER_CASES | RAGGED_CASES
# Their packed forms have a ragged spelling.
SPELT_RAGGED = [
    "KNN-packed",
    "RadiusSearch",
    "FlexConv",
    "FlexConv-strided",
    "FlexConvTranspose",
    "FlexConvTranspose-strided",
    "FlexPool",
    "GlobalPool-packed",
    "Downsample-packed",
    "VoxelDownsample",
    "KNNInterpolate-packed",
    "SparseConvTranspose",
    "Voxelize",
]


def both_spellings(case):
    """Packed clouds with padded lists, and the same as ragged tensors."""
    every = {name: tf.constant(x) for name, x in tensors((), 20, "float32").items()}
    packed = {name: every[name] for name in case.arguments.split()}

    def ragged(name):
        if name in ("neighbors", "strided"):
            return tf.ragged.boolean_mask(every[name], every[name] >= 0)
        splits = (
            "query_row_splits" if name in ("queries", "coarse", "query_cells") else "row_splits"
        )
        return tf.RaggedTensor.from_row_splits(every[name], every[splits])

    return packed, {name: ragged(name) for name in packed if not name.endswith("splits")}


def symbols_for(inputs):
    def symbol(name, x):
        is_ragged = isinstance(x, tf.RaggedTensor)
        return keras.Input(tuple(x.shape[1:]), dtype=x.dtype.name, ragged=is_ragged, name=name)

    return {name: symbol(name, x) for name, x in inputs.items()}


def parts(nest):
    return tf.nest.flatten(nest, expand_composites=True)


def outputs_and_gradients(function, inputs, weights):
    floats = [x for x in parts(inputs) if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = parts(function(inputs))
        results = [tf.where(tf.math.is_finite(x), x, 0) for x in outputs if x.dtype.is_floating]
        loss = sum((tf.reduce_sum(tf.sin(x)) for x in results), tf.zeros(()))
    return outputs, tape.gradient(loss, floats + weights, unconnected_gradients="zero")


@pytest.mark.parametrize("name", SPELT_RAGGED)
def test_ragged_inputs_give_what_packed_ones_give(name, device):
    case = CASES[name]
    layer, (packed, ragged) = case.make(), both_spellings(case)
    apply(layer, packed)
    expected = outputs_and_gradients(lambda x: apply(layer, x), packed, layer.weights)
    symbols = symbols_for(ragged)
    model = keras.Model(symbols, apply(layer, symbols))
    actual = outputs_and_gradients(model, ragged, layer.weights)
    for left, right in zip(parts(actual), parts(expected), strict=True):
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        assert_allclose(left, right, rtol=1e-5, atol=1e-5)
    for symbol, output in zip(model.outputs, tf.nest.flatten(model(ragged)), strict=True):
        assert symbol.ragged == isinstance(output, tf.RaggedTensor)
        assert symbol.dtype == output.dtype.name
        assert output.shape.is_compatible_with(symbol.shape)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"], indirect=True)
@pytest.mark.parametrize("name", RAGGED_CASES)
def test_layers_with_ragged_outputs(name, policy):
    case = CASES[name]
    model, inputs = case.functional_model("float64"), case.inputs(position_type="float64")
    expected = parts(case.expected(None, **inputs))
    assert_same(parts(model(inputs)), expected)
    assert all(symbol.ragged for symbol in model.outputs)
    text = json.dumps(keras.saving.serialize_keras_object(case.make()))
    layer = keras.saving.deserialize_keras_object(json.loads(text))
    assert_same(parts(apply(layer, inputs)), expected)
    shapes, splits = split_arguments({name: tuple(x.shape) for name, x in inputs.items()})
    keywords = {"row_splits_shape": splits["row_splits"]} if name == "Unpack" else {}
    actual = tf.nest.map_structure(lambda x: tuple(x.shape), apply(layer, inputs))
    assert layer.compute_output_shape(shapes, **keywords) == actual


CLOUDS = tf.ragged.constant([[[0.0], [1], [3]], [], [[1], [5]]], ragged_rank=1)


@pytest.mark.parametrize(
    ("layer", "inputs", "expected"),
    [
        (
            fx.layers.Group(9),
            {"features": CLOUDS, "neighbors": tf.ragged.constant([[4, -1], [], [2]])},
            [[[5], [9]], [], [[3]]],
        ),
        (fx.layers.Cumsum(1), {"values": CLOUDS}, [[[0], [1], [4]], [], [[1], [6]]]),
        (
            fx.layers.OneHot(2),
            {"values": tf.ragged.constant([[1], [], [0]])},
            [[[0, 1]], [], [[1, 0]]],
        ),
    ],
)
def test_a_result_for_each_ragged_entry_is_ragged(layer, inputs, expected):
    symbols = symbols_for(inputs)
    model = keras.Model(symbols, apply(layer, symbols))
    assert model.output.ragged
    assert model(inputs).to_list() == expected


def test_a_radius_for_each_query_is_an_input():
    inputs = {"points": CLOUDS, "radii": tf.ragged.constant([[0.5, 2, 1], [], [4, 1]])}
    symbols = symbols_for(inputs)
    lists = fx.layers.RadiusSearch(None)(symbols["points"], radius=symbols["radii"])
    model = keras.Model.from_config(keras.Model(symbols, lists).get_config())
    assert model(inputs).to_list() == [[0], [1, 0, 2], [2], [3, 4], [4]]


def test_keras_is_told_that_xla_cannot_search_by_radius(monkeypatch):
    model = CASES["RadiusSearch"].functional_model()
    pretend(monkeypatch, "", [CPU, GPU], [CPU])
    model.compile()
    assert model.jit_compile is False


def test_a_keras_layer_may_forget_that_the_features_are_ragged():
    positions = keras.Input((None, 1), ragged=True)
    features = keras.layers.ReLU(max_value=2)(positions)
    pooled = fx.layers.FlexPool("sum")([features, fx.layers.RadiusSearch(2)(positions)])
    assert pooled.shape == (None, 1)
    assert keras.Model(positions, pooled)(CLOUDS).numpy()[:, 0].tolist() == [1, 3, 3, 1, 2]


def test_a_convolution_is_built_on_clouds_whose_channels_are_ragged_too():
    stacked, layer = tf.ragged.constant(CLOUDS.to_list()), fx.layers.FlexConv(4)
    neighbors = fx.layers.KNN(2)(stacked)
    assert_same(layer([stacked, stacked, neighbors]), layer([CLOUDS, CLOUDS, neighbors]))


def test_unpack_undoes_pack():
    for clouds in (CLOUDS, tf.ragged.constant([[1, 2], [3]]), tf.zeros((2, 3, 1, 2))):
        values, row_splits = fx.layers.Pack()(clouds)
        listed = (
            clouds.to_list() if isinstance(clouds, tf.RaggedTensor) else clouds.numpy().tolist()
        )
        assert fx.layers.Unpack()(values, row_splits=row_splits).to_list() == listed


@pytest.mark.parametrize("declared_ragged", [False, True])
def test_downsample_refuses_the_form_that_its_model_was_not_made_for(declared_ragged):
    """A dense model has no row splits for the coarse clouds, and would search across them."""
    positions = keras.Input((None, 1), ragged=declared_ragged)
    model = keras.Model(positions, fx.layers.KNN(2)(fx.layers.Downsample(0.5)(positions)[0]))
    with pytest.raises(ValueError, match="models.export" if declared_ragged else "ragged=True"):
        model(CLOUDS.to_tensor() if declared_ragged else CLOUDS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fx.layers.RadiusSearch(-1), ValueError, "radius must be 0 or more"),
        (lambda: fx.layers.RadiusSearch("near"), TypeError, "radius must be a number"),
        (lambda: fx.layers.RadiusSearch(None)(CLOUDS), ValueError, "got neither"),
        (lambda: fx.layers.RadiusSearch(1)(CLOUDS, radius=2.0), ValueError, "got both"),
        (lambda: fx.layers.RadiusSearch(1)(keras.Input((9, 3))), ValueError, "no batch axis"),
        (lambda: fx.layers.Pack()(tf.zeros(4)), ValueError, r"must have shape \[B, N, ...\]"),
        (lambda: fx.layers.Unpack()(tf.zeros(4)), ValueError, "needs the keyword row_splits"),
        (
            lambda: fx.layers.Unpack()(tf.zeros(4), row_splits=np.array([0, 3])),
            tf.errors.InvalidArgumentError,
            "row_splits must end at",
        ),
        (
            lambda: fx.layers.GlobalPool()(
                [CLOUDS, tf.RaggedTensor.from_row_lengths(CLOUDS.values, [2, 0, 3])]
            ),
            tf.errors.InvalidArgumentError,
            "positions must have the same row splits as features",
        ),
        (
            lambda: fx.layers.Downsample(0.5)(CLOUDS, row_splits=CLOUDS.row_splits),
            ValueError,
            "has its own row splits",
        ),
        (lambda: fx.models.export(keras.Sequential(), "x"), ValueError, "input_signature is need"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
