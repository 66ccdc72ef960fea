"""The attention layers against their formulas, computed edge by edge from their weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_same, normal, random_lists
from tests.ops import attention_references as references

N, M, K, CHANNELS = 10, 6, 4, 5
LAYERS = {
    "heads": lambda **x: fx.layers.NeighborAttention(12, 3, "tanh", offset_scale=0.7, **x),
    "no-offsets": lambda **x: fx.layers.NeighborAttention(
        6, 2, None, False, use_offsets=False, **x
    ),
    "vector": lambda **x: fx.layers.PointTransformer(24, None, "tanh", offset_scale=0.7, **x),
    "per-channel": lambda **x: fx.layers.PointTransformer(5, 5, position_units=2, **x),
}
every_layer = pytest.mark.parametrize("name", LAYERS)
both_layers = pytest.mark.parametrize("name", ["heads", "vector"])


def cloud(rng, dtype="float32"):
    neighbors = random_lists(rng, (N, K), N)
    neighbors[2] = -1
    return [normal(rng, (N, CHANNELS), dtype), normal(rng, (N, 3), dtype), neighbors]


def built(name, rng, **options):
    """With random biases too."""
    layer = LAYERS[name](**options)
    layer.build([(N, CHANNELS), (N, 3), (N, K)])
    layer.set_weights([rng.normal(size=w.shape) / 2 for w in layer.weights])
    return layer


def naive(layer, inputs, query_features=None):
    x, positions, neighbors, *queries = inputs
    w = {weight.name: references.wide(weight.value) for weight in layer.weights}
    x, positions, real = references.wide(x), references.wide(positions), neighbors.numpy() >= 0
    named = np.maximum(neighbors, 0)
    if query_features is not None:
        own = references.wide(query_features)
    elif queries:
        shares = real / np.maximum(real.sum(1, keepdims=True), 1)
        own = tf.reduce_sum(tf.gather(x, named) * shares[..., None], 1)
    else:
        own = x
    q, k, v = own @ w["query_kernel"], x @ w["key_kernel"], x @ w["value_kernel"]
    centres = references.wide(queries[0]) if queries else positions
    offsets = layer.offset_scale * (tf.gather(positions, named) - centres[:, None])
    encoded, bias = None, w.get("feature_bias", 0)
    if "offset_kernel" in w:
        encoded = tf.nn.relu(offsets @ w["offset_kernel"] + w["offset_bias"]) @ w["position_kernel"]
    if isinstance(layer, fx.layers.PointTransformer):
        delta = encoded + w["position_bias"]
        relations = (q[:, None] - tf.gather(k, named) + delta) @ w["relation_kernel"]
        logits = tf.nn.relu(relations + w["relation_bias"]) @ w["logit_kernel"]
        return layer.activation(references.softmax_pool(v, neighbors, logits, delta) + bias)
    q, k, v = (tf.reshape(y, [len(y), layer.num_heads, -1]) for y in (q + w["query_bias"], k, v))
    rows = tf.reshape(references.neighbor_attention(q, k, v, neighbors, encoded), [len(q), -1])
    return layer.activation(rows @ w["output_kernel"] + bias)


def run(function, layer, inputs, **keywords):
    """The output, and the gradients of the weights, the features and any other float input."""
    inputs, keywords = tf.nest.map_structure(tf.convert_to_tensor, (inputs, keywords))
    floats = [x for x in [*inputs, *keywords.values()] if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        output = function(inputs, **keywords)
        loss = tf.reduce_sum(tf.sin(references.wide(output)))
    sources = [*(weight.value for weight in layer.weights), *floats]
    grads = tape.gradient(loss, sources, unconnected_gradients="zero")
    return [output, *map(tf.convert_to_tensor, grads)]


def assert_all_close(found, expected, tolerance):
    for actual, wanted in zip(found, expected, strict=True):
        slack = tolerance * np.abs(wanted).max(initial=1)
        assert_allclose(references.wide(actual), wanted, 0, slack, equal_nan=False)


@every_layer
@pytest.mark.parametrize(
    ("queries", "dtype", "tolerance"),
    [("same", "float32", 2e-5), ("positions", "float64", 1e-12), ("features", "float32", 2e-5)],
)
def test_against_the_formula(device, rng, name, queries, dtype, tolerance):
    layer, inputs, keywords = built(name, rng, dtype=dtype), cloud(rng, dtype), {}
    if queries != "same":
        inputs = [*inputs[:2], inputs[2][:M], normal(rng, (M, 3), dtype)]
    if queries == "features":
        keywords["query_features"] = normal(rng, (M, CHANNELS), dtype)
    expected = run(lambda *x, **y: naive(layer, *x, **y), layer, inputs, **keywords)
    assert all(np.any(grad) for grad in expected[: len(layer.weights) + 2])
    assert_all_close(run(layer, layer, inputs, **keywords), expected, tolerance)


@both_layers
def test_mixed_precision(device, rng, name):
    layer, inputs = built(name, rng, dtype="mixed_float16"), cloud(rng)
    inputs[1] += 5000  # where float16 has steps of 4
    found = run(layer, layer, inputs)
    assert found[0].dtype == tf.float16
    assert_all_close(found, run(lambda x: naive(layer, x), layer, inputs), 2e-2)


@both_layers
def test_padding_changes_nothing_even_where_lists_name_it(device, rng, name):
    layer, inputs = built(name, rng), cloud(rng)
    features, positions = (np.pad(x, [(0, 2), (0, 0)], constant_values=np.nan) for x in inputs[:2])
    neighbors = np.pad(np.where(inputs[2] < 0, N, inputs[2]), [(0, 2), (0, 0)])
    found = run(layer, layer, [features[None], positions[None], neighbors[None]])
    for i in (0, -2, -1):
        assert not np.any(found[i][0, N:])
        found[i] = found[i][0, :N]
    assert_all_close(found, run(layer, layer, inputs), 1e-6)


@both_layers
def test_ragged_clouds_and_lists(device, rng, name):
    layer, inputs = built(name, rng), cloud(rng)

    def ragged(inputs):
        *clouds, lists = inputs
        clouds = [tf.RaggedTensor.from_row_splits(x, [0, 4, N]) for x in clouds]
        return layer([*clouds, tf.ragged.boolean_mask(lists, lists >= 0)])

    assert_all_close(run(ragged, layer, inputs), run(layer, layer, inputs), 1e-6)


def test_second_derivatives(rng):
    layer, (features, positions, lists) = (
        built("vector", rng, dtype="float64"),
        cloud(rng, "float64"),
    )

    def penalty(function):
        def squared_slopes(inputs):
            return tf.concat(run(function, layer, inputs)[-2:], 1) ** 2

        return run(squared_slopes, layer, [features, positions, lists])

    assert_all_close(penalty(layer), penalty(lambda x: naive(layer, x)), 1e-10)


def test_no_array_has_all_channels_for_each_edge():
    for layer in (fx.layers.PointTransformer(64), fx.layers.NeighborAttention(64)):
        inputs = [tf.zeros((500, 64)), tf.zeros((500, 3)), tf.zeros((500, 16), tf.int32)]
        layer.build([x.shape for x in inputs])
        step = tf.function(lambda x, layer=layer: run(layer, layer, x), autograph=False)
        graph = step.get_concrete_function(inputs).graph
        tensors = [x for op in graph.get_operations() for x in op.outputs]
        sizes = [x.shape.num_elements() for x in tensors if x.shape.is_fully_defined()]
        assert max(sizes) == 500 * 16 * 8


@pytest.mark.slow
def test_a_model_fits_ragged_clouds_and_is_saved(rng, tmp_path):
    """Only the offsets tell how far a point lies above its neighbours."""
    keras.utils.set_random_seed(0)
    positions = keras.Input((None, 3), ragged=True)
    features = keras.Input((None, 2), ragged=True)
    lists = fx.layers.RadiusSearch(0.5)(positions)
    x = fx.layers.PointTransformer(8, offset_scale=2)([features, positions, lists])
    x = fx.layers.NeighborAttention(8, 2)([x, positions, lists], query_features=x) + x
    model = keras.Model([features, positions], keras.layers.Dense(1)(x))
    points = tf.RaggedTensor.from_row_splits(rng.random((90, 3), np.float32), [0, 50, 90])
    inputs = [points.with_values(tf.ones((90, 2))), points]
    means = fx.flex_pool(points, fx.radius_search(points, 0.5).indices, "mean")
    heights = 10 * (points.values - means)[:, 2:]
    model.compile(keras.optimizers.Adam(0.02), "mse")
    batches = tf.data.Dataset.from_tensors((tuple(inputs), heights)).repeat(100)
    model.fit(batches, verbose=0, shuffle=False)
    assert np.mean((model(inputs) - heights) ** 2) < np.var(heights) / 10
    model.save(tmp_path / "model.keras")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))


def test_defaults():
    assert [fx.layers.PointTransformer(n).groups for n in (64, 12, 5)] == [8, 3, 5]
    layer = fx.layers.PointTransformer(8)
    output = layer([np.ones((0, 8), "f"), np.ones((0, 3), "f"), np.ones((0, 4), "i")])
    assert_array_equal(output, np.zeros((0, 8), "f"), strict=True)
    assert not np.array_equal(layer.query_kernel, layer.key_kernel)


def test_bad_arguments(rng):
    with pytest.raises(ValueError, match="groups must divide filters, 8, got 3"):
        fx.layers.PointTransformer(8, 3)
    with pytest.raises(ValueError, match="num_heads must divide filters, 6, got 4"):
        fx.layers.NeighborAttention(6)
    layer, (features, positions, lists) = built("vector", rng), cloud(rng)
    with pytest.raises(ValueError, match="features must have one row for each of positions"):
        layer([features[1:], positions, lists])
    with pytest.raises(ValueError, match="query_features must have 5 channels"):
        layer([features, positions, lists], query_features=positions)
    with pytest.raises(ValueError, match="neighbors must have"):
        layer([features, positions, lists[1:]])
