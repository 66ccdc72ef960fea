"""EdgeConv and SetAbstraction give what their formulas give in float64, gradients included."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_close, assert_same, normal, random_lists, run_python
from tf_flexops.layers import EdgeConv, SetAbstraction

kinds = pytest.mark.parametrize("kind", [EdgeConv, SetAbstraction])
depths = pytest.mark.parametrize("filters", [7, [7, 5, 9]], ids=["one", "three"])


@pytest.fixture(autouse=True)
def _same_weights():
    keras.utils.set_random_seed(0)


def make(kind, filters, activation="relu", **options):
    bias = keras.initializers.RandomNormal(stddev=0.5)
    return kind(filters, activation, **{"bias_initializer": bias, "offset_scale": 1.5} | options)


def naive(layer, features, positions, neighbors, queries=None):
    """Gathers every edge's input, and takes the first of equal maxima."""
    queries = positions if queries is None else queries
    if isinstance(neighbors, tf.RaggedTensor):
        neighbors = neighbors.to_tensor(-1)
    batch = len(positions.shape) - 2
    real, real_rows = (np.isfinite(x).all(-1, keepdims=True) for x in (positions, queries))

    def wide(values, keep=True):
        return tf.where(keep, tf.cast(values, tf.float64), 0)

    def gather(values):
        return tf.gather(values, np.maximum(neighbors, 0), batch_dims=batch)

    if isinstance(layer, EdgeConv):
        others = gather(wide(features, real))
        own = tf.broadcast_to(wide(features, real)[..., None, :], others.shape)
        parts = [own, (others - own) * layer.offset_scale]
    else:
        offsets = gather(wide(positions, real)) - wide(queries, real_rows)[..., None, :]
        parts = [offsets * layer.offset_scale]
        parts += [] if features is None else [gather(wide(features, real))]
    counts = (np.asarray(neighbors) >= 0)[..., None] & gather(real) & real_rows[..., None, :]
    values = tf.where(counts, tf.concat(parts, -1), 0)
    for i, kernel in enumerate(layer.kernels):
        values = layer.activation(
            values @ wide(kernel) + (wide(layer.biases[i]) if layer.use_bias else 0)
        )
    first = np.argmax(np.where(counts, values, -np.inf), -2)
    wins = counts & (np.arange(values.shape[-2])[:, None] == first[..., None, :])
    return tf.reduce_sum(tf.where(wins, values, 0), -2)


def scene(rng, kind, channels=5, n=70, k=6, batch=(), ragged=False, dims=3):
    """The lists name padding, whose features are NaN. Some are empty, and some repeat a point."""
    m = n if kind is EdgeConv else n - 9
    positions, queries = normal(rng, (*batch, n, dims)), normal(rng, (*batch, m, dims))
    features, neighbors = normal(rng, (*batch, n, channels)), random_lists(rng, (*batch, m, k), n)
    positions[..., 3::11, 0], positions[..., 5, -1], queries[..., 4, 1] = np.nan, np.inf, np.nan
    features[..., 3::11, :] = np.nan
    neighbors[..., 1, :], neighbors[..., 2, :], neighbors[..., 6, 1] = -1, 3, neighbors[..., 6, 0]
    if ragged:
        neighbors = tf.RaggedTensor.from_tensor(neighbors, rng.integers(0, k + 1, m))
    inputs = [features if channels else None, positions, neighbors, queries]
    return [x if x is None or x is neighbors else tf.constant(x) for x in inputs][: 3 + (m != n)]


def floats_of(layer, inputs):
    """All that has a gradient."""
    given = inputs[:1] if isinstance(layer, EdgeConv) else [*inputs[:2], *inputs[3:]]
    return [x for x in given if x is not None] + [weight.value for weight in layer.weights]


def with_gradients(function, layer, inputs, order=1):
    """The output, and the gradients of a loss that is curved. Order 2 penalises those."""
    sources = floats_of(layer, inputs)
    with tf.GradientTape() as outer:
        outer.watch(sources)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = function(inputs)
            target = np.random.default_rng(1).normal(size=output.shape)
            loss = tf.reduce_sum((tf.cast(output, tf.float64) - target) ** 2)
        grads = tape.gradient(loss, sources)
        penalty = sum(tf.reduce_sum(tf.cast(grad, tf.float64) ** 2) for grad in grads)
    return [output, *(grads if order == 1 else outer.gradient(penalty, sources))]


def check(layer, inputs, order=1):
    layer(inputs)
    actual = with_gradients(layer, layer, inputs, order)
    expected = with_gradients(lambda x: naive(layer, *x), layer, inputs, order)
    assert actual[0].dtype == layer.compute_dtype
    for found, wanted in zip(actual, expected, strict=True):
        wanted = np.float64(tf.convert_to_tensor(wanted))
        assert np.isfinite(wanted).all()
        assert wanted.any()
        assert_close(found, wanted, found.dtype.name, computed_in=layer.compute_dtype)


# The widths lie on either side of vectors and panels, and EdgeConv factors beyond 16 channels.
@kinds
@pytest.mark.parametrize(
    ("filters", "activation", "options"),
    [
        (3, "relu", {}),
        (81, "leaky_relu", {"channels": 17, "batch": (2,)}),
        (64, None, {"channels": 16, "ragged": True, "k": 130}),
        ([16, 33], "relu", {"channels": 20, "ragged": True, "k": 130}),
        ([70, 5], "relu6", {"batch": (3,), "dims": 2}),
        ([9, 67, 20], "leaky_relu", {"channels": 32, "dims": 8}),
        ([5, 4, 18, 7], None, {"k": 2}),
    ],
)
def test_fused(backend, rng, kind, filters, activation, options):
    gain = keras.initializers.VarianceScaling(20 if activation == "relu6" else 1)
    check(make(kind, filters, activation, kernel_initializer=gain), scene(rng, kind, **options))


@kinds
@pytest.mark.parametrize(
    ("filters", "activation", "options"),
    [
        (6, "sigmoid", {"channels": 17}),
        (6, "gelu", {"channels": 17, "batch": (2,)}),
        (6, "softmax", {"ragged": True}),
        ([6, 4], tf.cos, {"ragged": True, "channels": 17}),
        ([6] * 9, "leaky_relu", {}),
    ],
)
def test_other_activations_and_depths(device, rng, kind, filters, activation, options):
    check(make(kind, filters, activation), scene(rng, kind, **options))


@kinds
@depths
def test_float64_without_biases(device, rng, kind, filters):
    inputs = [x if i == 2 else tf.cast(x, tf.float64) for i, x in enumerate(scene(rng, kind, 17))]
    check(make(kind, filters, use_bias=False, dtype="float64"), inputs)


@kinds
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision(device, rng, kind, activation, policy):
    layer, inputs = make(kind, [7, 5], activation), scene(rng, kind)
    layer(inputs)
    output, *grads = with_gradients(layer, layer, inputs)
    assert output.dtype == layer.compute_dtype
    # The composition rounds each layer's weights, sums and result.
    step = 2.0**-10 if policy == "mixed_float16" else 2.0**-7
    expected = naive(layer, *inputs)
    assert_allclose(np.float64(output), expected, atol=2 * step * np.abs(expected).max())
    assert all(np.isfinite(grad).all() and np.any(grad) for grad in grads)


@kinds
@depths
@pytest.mark.parametrize("options", [{"batch": (2,)}, {"ragged": True, "channels": 17}])
def test_second_derivatives(device, rng, kind, filters, options):
    check(make(kind, filters, "leaky_relu"), scene(rng, kind, n=30, **options), order=2)


@kinds
@pytest.mark.parametrize("filters", [24, [24, 16, 20]], ids=["one", "three"])
def test_many_waves_of_rows(device, rng, kind, filters):
    """Whole numbers add up exactly, so no near tie can be decided otherwise than in float64."""
    inputs = scene(rng, kind, 17, n=2300, k=16, batch=(2,))
    inputs = [x if i == 2 else tf.round(x) for i, x in enumerate(inputs)]
    layer = make(kind, filters, offset_scale=1)
    layer(inputs)
    layer.set_weights([rng.integers(-1, 2, weight.shape) for weight in layer.weights])
    check(layer, inputs)


@depths
def test_features_may_be_absent(device, rng, filters):
    layer, inputs = make(SetAbstraction, filters), scene(rng, SetAbstraction, channels=0)
    check(layer, inputs)
    assert layer.kernels[0].shape[0] == 3
    assert_same(layer(inputs[1:]), layer(inputs))
    _, positions, neighbors = scene(rng, EdgeConv)
    assert_same(layer([positions, neighbors]), layer([None, positions, neighbors, positions]))
    check(layer, [None, positions, neighbors], order=2)


@depths
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(("dtype", "far"), [("float64", 6_277_500), ("float32", 20_000)])
def test_map_coordinates(device, rng, filters, activation, dtype, far):
    """The cloud has two distant halves, so no one origin would do."""
    points = (rng.normal(size=(60, 3)) + np.repeat([far, -far], 30)[:, None]).astype(dtype)
    points, neighbors = tf.constant(points), fx.knn(points, 6).indices
    features = tf.constant(normal(rng, (60, 4)))
    check(make(SetAbstraction, filters, activation), [features, points, neighbors, points + 0])
    layer = make(EdgeConv, filters, activation)
    layer([points, points, neighbors])
    layer.kernels[0].assign(layer.kernels[0] * np.repeat([0, 1], 3)[:, None])
    expected = naive(layer, points, points, neighbors)
    assert_close(layer([points, points, neighbors]), expected.numpy(), "float32")


@pytest.mark.parametrize("channels", [4, 20])
@pytest.mark.parametrize("form", ["padded", "packed", "ragged"])
def test_search_in_feature_space(device, rng, channels, form):
    """Padding has the zero features that lie nearest to all, and one cloud is smaller than k."""
    sizes, k = [20, 3, 0, 12], 5
    real = np.arange(20) < np.array(sizes)[:, None]
    features = np.where(real[..., None], normal(rng, (4, 20, channels)), 0)
    positions = np.where(real[..., None], normal(rng, (4, 20, 3)), np.nan)
    distances = np.linalg.norm(features[:, :, None] - features[:, None], axis=-1)
    nearest = np.argsort(np.where(real[:, None], distances, np.inf), -1)[..., :k]
    layer = make(EdgeConv, [6, 5], k=k)
    layer([features, positions])
    expected = naive(layer, features, positions, nearest).numpy()
    if form == "padded":
        output = layer([features, positions])
    elif form == "packed":
        flat = [x.reshape(80, -1) for x in (features, positions)]
        output, expected = layer(flat, row_splits=np.arange(5) * 20), expected.reshape(80, -1)
    else:
        clouds = [tf.RaggedTensor.from_tensor(x, sizes) for x in (features, positions)]
        output, expected = layer(clouds), expected[real]
    assert_close(output, expected, "float32")


@depths
@pytest.mark.parametrize("channels", [4, 20])
def test_nan_features_of_a_real_point_show(backend, rng, filters, channels):
    features, positions = normal(rng, (9, channels)), normal(rng, (9, 3))
    features[2, 1] = np.nan
    neighbors = np.int32([[0, 2, 1], [2, 0, 1], [2, 0, 1], [0, 1, 2], *[[0, 1, 3]] * 5])
    for kind in (EdgeConv, SetAbstraction):
        output = make(kind, filters)([features, positions, neighbors])
        assert_array_equal(np.isnan(output).all(1), np.arange(9) < 4)
        assert np.isfinite(output[4:]).all()
    output = make(EdgeConv, filters, k=3)([features, positions])
    assert_array_equal(np.isnan(output).any(1), np.arange(9) == 2)


@kinds
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(("batch", "n", "k"), [(0, 4, 2), (2, 0, 2), (2, 4, 0)])
def test_empty_inputs(device, kind, activation, batch, n, k):
    layer = make(kind, [3, 2], activation)
    inputs = [tf.ones((batch, n, 5)), tf.ones((batch, n, 3)), tf.zeros((batch, n, k), tf.int32)]
    layer(inputs)
    output, *grads = with_gradients(layer, layer, inputs)
    assert output.shape == (batch, n, 2)
    assert not any(np.any(x) for x in (output, *grads))


@pytest.mark.parametrize(
    ("kind", "activation", "options"),
    [
        (EdgeConv, "relu", {"channels": 17, "batch": (2,)}),
        (SetAbstraction, "relu", {"ragged": True}),
        pytest.param(SetAbstraction, "gelu", {"ragged": True}, marks=pytest.mark.slow),
    ],
)
def test_graphs_and_xla(rng, kind, activation, options):
    layer, inputs = make(kind, [7, 5], activation), scene(rng, kind, n=30, **options)
    inputs[2] = inputs[2] if options.get("ragged") else tf.constant(inputs[2])
    layer(inputs)

    def run(*inputs):
        sources = floats_of(layer, inputs)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = layer(list(inputs))
        return [output, *tape.gradient(output, sources, output)]

    loose = [
        tf.TensorSpec([None] * x.shape.rank, x.dtype)
        if isinstance(x, tf.Tensor)
        else tf.RaggedTensorSpec([None, None], x.dtype)
        for x in inputs
    ]
    for settings in ({"input_signature": loose}, {"jit_compile": True}):
        found = tf.function(run, autograph=False, **settings)(*inputs)
        for actual, expected in zip(found, run(*inputs), strict=True):
            assert_close(actual, np.float64(expected), "float32")


_DIGEST = """
import hashlib, sys, keras, numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
from tests.layers.test_edges import *
keras.utils.set_random_seed(0)
for kind in (EdgeConv, SetAbstraction):
    for filters in (40, [40, 24, 32]):
        layer, inputs = make(kind, filters), scene(np.random.default_rng(0), kind, 20, 9000, 12)
        layer(inputs)
        for x in with_gradients(layer, layer, inputs):
            print(hashlib.sha1(x.numpy().tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_bits_do_not_depend_on_the_threads():
    assert len({run_python("-c", _DIGEST, threads) for threads in (1, 2, 5)}) == 1


@pytest.mark.slow
def test_fit_save_and_export_on_ragged_clouds(rng, tmp_path):
    points = keras.Input((None, 3), ragged=True)
    x = SetAbstraction([8, 8], offset_scale=3)([points, fx.layers.RadiusSearch(0.4)(points)])
    x = EdgeConv(8, "leaky_relu", k=4)([x, points])
    logits = keras.layers.Dense(2)(fx.layers.GlobalPool("mean")([x, points]))
    model = keras.Model(points, logits)
    labels = np.arange(16) % 2  # flat or upright
    clouds = [np.float32(rng.random((rng.integers(20, 40), 3)) * [1, 1 - y, y]) for y in labels]
    batch = tf.RaggedTensor.from_row_splits(*fx.pack(clouds))
    model.compile(keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(True))
    assert model.fit(batch, labels, epochs=30, verbose=0).history["loss"][-1] < 0.05
    model.save(tmp_path / "model.keras")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(batch), model(batch))
    fx.models.export(model, tmp_path / "exported", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_same(exported.serve(batch), model(batch))


def test_weights(rng):
    layer = EdgeConv([8, 8, 8])
    layer(scene(rng, EdgeConv))
    assert [(w.name, w.shape) for w in layer.weights[:3]] == [
        ("kernel_0", (10, 8)),
        ("bias_0", (8,)),
        ("kernel_1", (8, 8)),
    ]
    assert np.all(layer.kernels[1].numpy() != layer.kernels[2].numpy())


@kinds
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({0: np.ones((10, 2))}, ValueError, "features must have a row for each of positions"),
        ({0: np.ones((9, 4))}, ValueError, "features must have the last dimension 2"),
        ({0: np.ones((9, 2), int)}, TypeError, "features must be float"),
        ({2: np.zeros((1, 4), int)}, ValueError, "neighbors must have a list for each of pos"),
        ({2: tf.ragged.constant([[0]])}, ValueError, "neighbors must have a list for each of pos"),
        ({2: np.zeros((9, 4))}, TypeError, "neighbors must be integers"),
        ({2: np.full((9, 4), 9)}, tf.errors.InvalidArgumentError, r"must be -1 or in \[0, 9\)"),
    ],
)
def test_bad_input(kind, activation, changes, error, message):
    layer, inputs = kind(3, activation), [np.ones((9, 2)), np.ones((9, 3)), np.zeros((9, 4), int)]
    with tf.device("/CPU:0"):
        layer(inputs)
        with pytest.raises(error, match=message):
            layer([changes.get(i, x) for i, x in enumerate(inputs)])


def test_bad_use():
    for filters, message in [([], "at least one width"), ([4, 0], "filters must be at least 1")]:
        with pytest.raises(ValueError, match=message):
            SetAbstraction(filters)
    with pytest.raises(ValueError, match="k must be at least 1"):
        EdgeConv(4, k=0)
    with pytest.raises(ValueError, match="offset_scale must be finite"):
        EdgeConv(4, offset_scale=np.nan)
    inputs = [np.ones((9, 2)), np.ones((9, 3)), np.zeros((9, 4), int)]
    with pytest.raises(ValueError, match=r"takes \[features, positions\], got 3"):
        EdgeConv(4, k=2)(inputs)
    layer = SetAbstraction(4)
    layer(inputs)
    with pytest.raises(ValueError, match="built with features, got none"):
        layer(inputs[1:])
