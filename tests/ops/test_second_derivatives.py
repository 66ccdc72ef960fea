"""Derivatives of gradients, Jacobians and `tf.vectorized_map`."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import (
    assert_close,
    assert_same,
    both_convolutions,
    cast,
    conv_inputs,
    convolution,
    normal,
    traced,
    with_gradients,
)
from tests.ops.cases import CASES, DIFFERENTIABLE, NATIVE, TYPICAL, output_and_inputs, slow_except

CLOUDS = {"points", "queries", "positions", "query_positions", "position", "a", "b"}


def floats(inputs):
    return {key: value for key, value in inputs.items() if tf.as_dtype(value.dtype).is_floating}


def tensors(inputs):
    return tf.nest.map_structure(tf.convert_to_tensor, inputs)


def prepare(name, rng, holes=True, n=7, dtype="float64"):
    """Returns a function with finite results, its inputs, and a direction for the float ones."""
    function, inputs = output_and_inputs(name, rng, n, dtype)
    for key in sorted(inputs.keys() & CLOUDS) if holes else ():
        points = inputs[key].swapaxes(1, 2) if key == "position" else inputs[key]
        points[..., 1, :] = np.nan
        points[..., 5:6, 0] = np.inf

    def finite(**inputs):
        output = function(**inputs)
        # The distance of padding is infinite, and `pack` hands on what it gets.
        return tf.where(tf.math.is_finite(output), output, 0) if padded else output

    padded = not np.isfinite(cast(function(**inputs), "float64")).all()
    assert not padded or CASES[name].function.non_finite_output
    direction = {key: normal(rng, x.shape, x.dtype) for key, x in floats(inputs).items()}
    return finite, inputs, direction


def curved(function):
    """A loss with derivatives of every order, even where `function` is linear."""
    return lambda **inputs: tf.reduce_sum(tf.sin(function(**inputs)))


def gradient(loss, inputs, keys=None):
    inputs = tensors(inputs)
    sources = {key: inputs[key] for key in keys or floats(inputs)}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = loss(**inputs)
    return tensors(tape.gradient(value, sources))


def slope(loss, direction):
    """The derivative of `loss` along `direction`. Its gradient is the Hessian times that."""

    def along(**inputs):
        grads = gradient(loss, inputs)
        return sum(tf.cast(tf.reduce_sum(grads[k] * direction[k]), tf.float64) for k in grads)

    return along


def check_against_central_differences(loss, inputs, direction, step=1e-6):
    above, below = (
        gradient(loss, inputs | {key: inputs[key] + s * direction[key] for key in direction})
        for s in (step, -step)
    )
    for key, actual in gradient(slope(loss, direction), inputs).items():
        expected = (above[key] - below[key]).numpy() / (2 * step)
        assert np.any(expected), key
        slack = 1e-7 * np.abs(expected).max(initial=1)
        assert_allclose(actual, expected, 1e-6, slack, equal_nan=False, err_msg=key)
        assert not np.any(actual.numpy()[~np.isfinite(inputs[key])]), key


def assert_nests_close(actual, expected):
    """For float64 sums whose terms may come in another order."""
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert np.isfinite(right).all()
        assert_close(left, np.asarray(right), "float64")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("holes", [False, True], ids=["whole", "holes"])
def test_second_derivatives(rng, name, holes):
    function, inputs, direction = prepare(name, rng, holes)
    check_against_central_differences(curved(function), inputs, direction)


@pytest.mark.parametrize("name", NATIVE)
def test_on_every_backend(backend, rng, name):
    function, inputs, direction = prepare(name, rng, n=20)
    check_against_central_differences(curved(function), inputs, direction)


@pytest.mark.parametrize("name", TYPICAL)
def test_third_derivatives(rng, name):
    function, inputs, direction = prepare(name, rng)
    other = {key: rng.normal(size=x.shape) for key, x in direction.items()}
    check_against_central_differences(slope(curved(function), other), inputs, direction)


def check_in_a_graph(name, rng, knowing):
    function, inputs, direction = prepare(name, rng)

    def step(**inputs):
        return gradient(slope(curved(function), direction), inputs)

    assert_nests_close(traced(step, inputs, knowing)(tensors(inputs)), step(**inputs))


@slow_except(TYPICAL)
def test_in_a_graph_that_knows_no_shapes(rng, name):
    check_in_a_graph(name, rng, "nothing")


@slow_except(NATIVE)
def test_in_a_graph_that_knows_the_shapes(rng, name):
    check_in_a_graph(name, rng, "shape")


@pytest.mark.parametrize("name", [*NATIVE, "flex_conv_transpose-batch-2d", "knn-batch-queries"])
def test_each_input_alone(rng, name):
    """An eager tape computes only the gradients that are asked for."""
    function, inputs, direction = prepare(name, rng)
    loss = slope(curved(function), direction)
    for key, expected in gradient(loss, inputs).items():
        assert_nests_close(gradient(loss, inputs, [key])[key], expected)


@slow_except(["knn-radius"])
def test_forward_over_backward(rng, name):
    function, inputs, direction = prepare(name, rng)
    inputs = tensors(inputs)
    with tf.autodiff.ForwardAccumulator(floats(inputs), tensors(direction)) as accumulator:
        grads = gradient(curved(function), inputs)
    assert_nests_close(accumulator.jvp(grads), gradient(slope(curved(function), direction), inputs))


def test_through_a_reloaded_saved_model(rng, tmp_path):
    """The tapes are outside the graph, so TensorFlow differentiates its backward function."""
    inputs = conv_inputs(rng, 9, dtype="float64", position_type="float64")
    inputs["positions"][1] = np.nan
    direction = {key: rng.normal(size=x.shape) for key, x in floats(inputs).items()}

    def network(**x):
        pooled = fx.flex_pool(fx.flex_conv(**x), x["neighbors"])
        return fx.knn_interpolate(pooled, x["positions"], x["positions"] / 2)

    module = tf.Module()
    module.network = tf.function(network, autograph=False)
    module.network(**tensors(inputs))
    tf.saved_model.save(module, str(tmp_path))
    reloaded = tf.saved_model.load(str(tmp_path))
    assert_nests_close(
        *(gradient(slope(curved(f), direction), inputs) for f in (reloaded.network, network))
    )


def second_pass(function, inputs, output_grad, direction):
    """The gradient of the gradient, in the inputs and in `output_grad`, with no sum of TF's."""
    inputs = tensors(inputs | {"output_grad": output_grad})
    with tf.GradientTape() as tape:
        tape.watch(floats(inputs))
        given = {key: value for key, value in inputs.items() if key != "output_grad"}
        grads = with_gradients(function, given, inputs["output_grad"])[1]
    return tape.gradient(grads, floats(inputs), tensors(direction), "zero")


@pytest.mark.parametrize("name", NATIVE)
def test_one_thread_gives_the_bits_of_many(rng, name):
    function, inputs, direction = prepare(
        name, rng, n=min(30_000, CASES[name].case.large), dtype="float32"
    )
    arguments = inputs, normal(rng, function(**inputs).shape), direction
    step = tf.autograph.experimental.do_not_convert(partial(second_pass, function))
    mapped, results = tf.data.Dataset.from_tensors(arguments).map(step), []
    for threads in (1, 8):
        options = tf.data.Options()
        options.threading.max_intra_op_parallelism = threads
        # Otherwise the map is moved to threads on which that limit does not hold.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        results.append(next(iter(mapped.with_options(options))))
    assert_same(*results)


def conv_arguments(rng, transpose, **options):
    inputs = conv_inputs(rng, 20, 12, transpose=transpose, **options)
    function = convolution(transpose)
    output_grad = normal(rng, function(**inputs).shape, inputs["features"].dtype)
    direction = {key: normal(rng, x.shape, x.dtype) for key, x in floats(inputs).items()}
    return function, inputs, output_grad, direction


@both_convolutions
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_narrow_features_at_float64_map_coordinates(rng, transpose, dtype):
    function, *arguments = conv_arguments(rng, transpose, dtype=dtype, position_type="float64")
    for key in ("positions", "query_positions"):
        arguments[0][key] += [770_500, 6_277_500, 100]
    wide = tf.nest.map_structure(
        lambda x: x if x.dtype == np.int32 else cast(x, "float64"), arguments
    )
    expected = second_pass(function, *wide)
    for key, grad in second_pass(function, *arguments).items():
        result = "float64" if key.endswith("positions") else dtype
        assert_close(grad, expected[key].numpy(), result, computed_in=dtype, name=key)


def test_distances_far_from_the_origin(rng):
    function, inputs, direction = prepare("knn-batch-queries", rng)
    inputs = {key: np.round(x * 2**10) / 2**10 for key, x in inputs.items()}
    loss = slope(curved(function), direction)
    moved = {key: x + 2.0**40 for key, x in inputs.items()}
    assert_same(gradient(loss, moved), gradient(loss, inputs))


@both_convolutions
def test_what_a_hole_holds_reaches_nothing(rng, transpose):
    function, inputs, output_grad, direction = conv_arguments(rng, transpose)
    inputs["neighbors"][inputs["neighbors"] == 1] = -1
    inputs["neighbors"][1] = 0  # so point 1 and query 1 are real, but have no terms
    inputs["positions"][0] = inputs["query_positions"][0] = np.nan
    expected = second_pass(function, inputs, output_grad, direction)
    inputs["features"][:2] = output_grad[:2] = np.nan
    for key in ("features", "positions", "query_positions"):
        direction[key][:2] = np.nan
    assert all(np.isfinite(grad).all() for grad in expected.values())
    assert_same(second_pass(function, inputs, output_grad, direction), expected)


@both_convolutions
@pytest.mark.parametrize("cloud", ["positions", "query_positions"])
def test_an_overflow_is_not_taken_for_a_hole(rng, transpose, cloud):
    """Loss scaling relies on seeing it."""
    function, inputs, output_grad, direction = conv_arguments(rng, transpose)
    inputs["neighbors"][0, 0] = 0
    direction[cloud][0, 0] = np.inf
    grads = second_pass(function, inputs, output_grad, direction)
    for key in ("features", "theta", "output_grad"):
        assert not np.isfinite(grads[key]).all(), key


@pytest.mark.parametrize(("batch", "n", "m"), [(2, 0, 3), (2, 3, 0), (0, 3, 3)])
def test_empty_clouds(rng, batch, n, m):
    inputs = conv_inputs(rng, n, m, batch=(batch,))

    def network(features, positions, neighbors, query_positions, **weights):
        clouds = positions, query_positions
        outputs = [
            fx.flex_conv(features, positions, neighbors, **weights, query_positions=clouds[1]),
            fx.flex_pool(features, neighbors),
            fx.knn_interpolate(features, *clouds),
        ]
        return tf.concat(outputs, -1)

    for key, grad in gradient(slope(curved(network), inputs), inputs).items():
        assert_array_equal(grad, np.zeros_like(inputs[key]), strict=True)


def test_chamfer_distance_is_curved_where_the_clouds_meet(rng):
    a = rng.normal(size=(5, 3))
    direction = {key: rng.normal(size=a.shape) for key in "ab"}
    check_against_central_differences(fx.chamfer_distance, {"a": a, "b": a.copy()}, direction)


def test_equal_points_give_no_nan(rng):
    points = rng.normal(size=(4, 3))[[0, 0, 1, 1, 1, 2, 3]]
    inputs = {"features": points**2, "positions": points, "query_positions": points[1:]}
    direction = {key: rng.normal(size=x.shape) for key, x in inputs.items()}
    for grad in gradient(slope(curved(fx.knn_interpolate), direction), inputs).values():
        assert np.isfinite(grad).all()


def mixed(values):
    """A few sums of all the values, which keep a Jacobian small and far from zero."""
    flat = tf.reshape(values, [-1])
    return tf.linalg.matvec(np.random.default_rng(1).normal(size=(3, len(flat))), flat)


def jacobian_by_rows(tape, output, sources):
    units = np.eye(output.shape.num_elements()).reshape(-1, *output.shape)
    rows = [tape.gradient(output, sources, tf.constant(unit)) for unit in units]
    return tf.nest.map_structure(
        lambda *row: np.reshape(row, (*output.shape, *row[0].shape)), *rows
    )


@slow_except(TYPICAL)
def test_jacobian(rng, name):
    function, inputs, _ = prepare(name, rng)
    inputs = tensors(inputs)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(floats(inputs))
        output = mixed(function(**inputs))
    expected = jacobian_by_rows(tape, output, floats(inputs))
    assert all(np.any(part) for part in expected.values())
    for pfor in (True, False):
        actual = tape.jacobian(output, floats(inputs), experimental_use_pfor=pfor)
        assert_nests_close(actual, expected)


@slow_except(["flex_conv-strided-normalized", "flex_pool-max"])
def test_batch_jacobian_of_the_gradient(rng, name):
    function, inputs, _ = prepare(name, rng, n=6)
    inputs = tensors(inputs)
    key = min(floats(inputs).keys() & CLOUDS or floats(inputs))
    pair = tf.reshape([inputs[key], 0.9 * inputs[key]], [2, -1])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(pair)
        items = [inputs | {key: tf.reshape(x, inputs[key].shape)} for x in tf.unstack(pair)]
        output = tf.stack([mixed(gradient(curved(function), item, [key])[key]) for item in items])
    expected = jacobian_by_rows(tape, output, pair)[[0, 1], :, [0, 1]]
    assert np.any(expected)
    for pfor in (True, False):
        assert_nests_close(tape.batch_jacobian(output, pair, experimental_use_pfor=pfor), expected)


def nudged(values):
    """Others that give a result of the same length, which a stack needs."""
    return values * (1 + 1e-6)


def stacked(nests):
    return tf.nest.map_structure(lambda *parts: np.stack(parts), *nests)


@slow_except(TYPICAL)
def test_vectorized_map_of_results_and_gradients(rng, name):
    function, inputs, _ = prepare(name, rng)
    other = prepare(name, rng)[1]  # with its own lists too
    if CASES[name].function.run_time_length:
        other = inputs | {key: nudged(x) for key, x in floats(inputs).items()}

    def step(inputs):
        return function(**inputs), gradient(curved(function), inputs)

    step = tf.autograph.experimental.do_not_convert(step)
    actual = tf.vectorized_map(step, tensors(stacked([inputs, other])), warn=False)
    assert_nests_close(actual, stacked([step(inputs), step(other)]))


@slow_except(["flex_conv"])
def test_gradient_through_vectorized_map(rng, name):
    """Only one input is mapped over."""
    function, inputs, _ = prepare(name, rng)
    key = next(iter(floats(inputs)))
    other = nudged(inputs[key]) if CASES[name].function.run_time_length else inputs[key] / 2
    inputs[key] = np.stack([inputs[key], other])

    def loss(apply, **inputs):
        one = tf.autograph.experimental.do_not_convert(lambda x: function(**inputs | {key: x}))
        return tf.reduce_sum(tf.sin(apply(one, inputs[key])))

    mapped = partial(loss, partial(tf.vectorized_map, warn=False))
    looped = partial(loss, lambda one, pair: tf.stack([one(x) for x in tf.unstack(pair)]))
    assert_nests_close(gradient(mapped, inputs), gradient(looped, inputs))


def test_vectorized_map_of_the_ops_without_gradients(rng):
    @tf.autograph.experimental.do_not_convert
    def describe(item):
        points, seed = item
        return [
            fx.knn(points, 3).indices,
            fx.farthest_point_sample(points, 4),
            fx.inverse_density_sample(points, 4, seed=seed),
            fx.estimate_normals(points, 5),
            fx.voxel_downsample(points, 1).inverse,
        ]

    items = tensors((normal(rng, (3, 12, 3)), rng.integers(0, 99, (3, 2))))
    expected = stacked([describe(item) for item in zip(*items, strict=True)])
    assert_same(tf.vectorized_map(describe, items, warn=False), expected)


def test_a_critic_trains_with_a_gradient_penalty(rng):
    keras.utils.set_random_seed(0)
    positions = keras.Input((None, 3))
    neighbors = fx.layers.KNN(6)(positions)
    coarse, _ = fx.layers.Downsample(0.5)(positions)
    features = fx.layers.FlexConv(8, "tanh")([positions, positions, neighbors])
    features = fx.layers.FlexPool()([features, fx.layers.KNN(4)([positions, coarse])])
    features = fx.layers.KNNInterpolate()([features, coarse, positions])
    features = fx.layers.FlexConvTranspose(8, "tanh")([features, positions, neighbors])
    score = keras.layers.Dense(1, use_bias=False)(
        fx.layers.GlobalPool("mean")([features, positions])
    )
    critic, optimizer = keras.Model(positions, score), keras.optimizers.Adam(0.02)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])], autograph=False)
    def step(clouds):
        with tf.GradientTape() as tape:
            slopes = gradient(lambda x: critic(x), {"x": clouds})["x"]
            penalty = tf.reduce_mean((tf.norm(tf.reshape(slopes, [4, -1]), axis=1) - 1) ** 2)
        optimizer.apply(tape.gradient(penalty, critic.trainable_weights), critic.trainable_weights)
        return penalty

    optimizer.build(critic.trainable_weights)
    clouds = rng.random((4, 40, 3), np.float32)
    clouds[0, 30:] = np.nan
    penalties = [float(step(clouds)) for _ in range(60)]
    assert penalties[-1] < penalties[0] / 20
