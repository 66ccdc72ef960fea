"""`neighbor_attention` and `softmax_pool` against naive formulas."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import (
    assert_close,
    assert_same,
    cast,
    feature_types,
    normal,
    random_lists,
    traced,
    with_gradients,
)
from tests.ops import attention_references as references
from tf_flexops.ops import _attention_steps as steps
from tf_flexops.ops._lists import Lists

N, M, K = 9, 5, 6
AT_EDGES = ("bias", "logits", "edge_values")
both_functions = pytest.mark.parametrize("name", ["neighbor_attention", "softmax_pool"])


def make_inputs(name, groups=2, width=3, dtype="float32", k=K, seed=0):
    """Row 1 has no neighbours, and each -1 slot holds NaN."""
    rng, channels = np.random.default_rng(seed), groups * width
    neighbors = random_lists(rng, (M, k), N)
    neighbors[1], neighbors[0, 0], neighbors[-1, -1] = -1, 0, N - 1
    if name == "softmax_pool":
        shapes = {"values": (N, channels), "logits": (M, k, groups)}
        shapes |= {"edge_values": (M, k, channels)}
    else:
        shapes = {"queries": (M, groups, width), "bias": (M, k, groups)}
        shapes |= {"keys": (N, groups, width), "values": (N, groups, width + groups % 2)}
    inputs = {key: normal(rng, shape, dtype) for key, shape in shapes.items()}
    for key in inputs.keys() & AT_EDGES:
        inputs[key][neighbors < 0] = np.nan
    return inputs | {"neighbors": neighbors}


def run(function, inputs):
    """The result and all gradients, by name."""
    shape = function(**inputs).shape
    # Eighths, which every type holds exactly.
    upstream = np.random.default_rng(1).integers(-8, 9, shape) / 8
    output, grads = with_gradients(function, inputs, cast(upstream, inputs["values"].dtype))
    return {"output": output} | {key: tf.convert_to_tensor(x) for key, x in grads.items()}


def expected_of(name, inputs):
    wide = {key: x if key == "neighbors" else cast(x, "float64") for key, x in inputs.items()}
    wide = {key: tf.constant(x) for key, x in wide.items()}
    return {key: x.numpy() for key, x in run(getattr(references, name), wide).items()}


@functools.cache
def problem(name, *arguments):
    inputs = make_inputs(name, *arguments)
    return inputs, expected_of(name, inputs)


def check(name, inputs, expected):
    found = run(getattr(fx, name), inputs)
    assert found.keys() == expected.keys()
    for key, actual in found.items():
        assert np.isfinite(expected[key]).all(), key
        assert_close(actual, expected[key], inputs["values"].dtype.name, name=key)


# Each way of filling a vector, and each size of block, on every instruction set.
@pytest.mark.parametrize(
    ("groups", "width"),
    [(1, 1), (4, 16), (13, 8), (211, 1), (7, 4), (67, 3), (5, 32), (1, 70), (6, 37)],
)
@both_functions
def test_widths(backend, name, groups, width):
    check(name, *problem(name, groups, width))


@feature_types
@pytest.mark.parametrize(("groups", "width"), [(5, 16), (19, 1), (4, 5)])
@both_functions
def test_types(backend, name, groups, width, dtype):
    """A 16-bit result is rounded only once."""
    check(name, *problem(name, groups, width, dtype))


@both_functions
def test_long_lists(backend, name):
    check(name, *problem(name, 3, 2, "float64", 1500))


@pytest.mark.parametrize("scale", [-0.75, 0, np.float32(0.5)])
def test_scale(device, scale):
    inputs = make_inputs("neighbor_attention")
    del inputs["bias"]
    inputs["scale"] = np.float32(scale)
    expected = expected_of("neighbor_attention", inputs)
    check("neighbor_attention", inputs, expected)
    assert_close(fx.neighbor_attention(**inputs | {"scale": scale}), expected["output"], "float32")


@both_functions
def test_a_batch_is_its_clouds_one_by_one(backend, name):
    clouds = [make_inputs(name, 5, 8, seed=seed) for seed in range(3)]
    batch = {key: np.stack([cloud[key] for cloud in clouds]) for key in clouds[0]}

    def one_by_one(**batch):
        items = [{key: x[i] for key, x in batch.items()} for i in range(3)]
        return tf.stack([getattr(fx, name)(**item) for item in items])

    assert_same(run(getattr(fx, name), batch), run(one_by_one, batch))


@both_functions
def test_ragged_lists_equal_padded_ones(backend, name):
    inputs = make_inputs(name, 5, 8)
    kept = (inputs["neighbors"] >= 0) | (np.arange(K) == 3) & (np.arange(M) != 1)[:, None]

    def ragged(**inputs):
        keys = inputs.keys() & {"neighbors", *AT_EDGES}
        return getattr(fx, name)(
            **inputs | {k: tf.ragged.boolean_mask(inputs[k], kept) for k in keys}
        )

    assert_same(run(ragged, inputs), run(getattr(fx, name), inputs))


@both_functions
@pytest.mark.parametrize("knowing", ["rank", "nothing"])
def test_a_batch_in_a_graph_that_knows_no_sizes(name, knowing):
    inputs = {
        key: tf.stack([x, x[::-1] if key == "values" else x])
        for key, x in make_inputs(name).items()
    }
    function = getattr(fx, name)
    assert_same(traced(function, inputs, knowing)(inputs), function(**inputs))


def test_what_no_edge_uses_reaches_nothing(backend):
    inputs = make_inputs("neighbor_attention", 3, 5) | {"scale": np.float32(0.3)}
    inputs["neighbors"][inputs["neighbors"] == 4] = -1
    expected = run(fx.neighbor_attention, inputs)
    inputs["queries"][1] = inputs["keys"][4] = inputs["values"][4] = np.nan
    found = run(fx.neighbor_attention, inputs)
    assert_same(found, expected)
    assert all(np.isfinite(x).all() for x in found.values())
    assert not np.any(found["output"][1])
    assert not np.any(found["bias"][inputs["neighbors"] < 0])


def test_nan_stays_in_its_head(backend):
    inputs = make_inputs("neighbor_attention", 4, 3)
    inputs["keys"][:, 2] = inputs["values"][:, 2] = np.nan
    for key, found in run(fx.neighbor_attention, inputs).items():
        heads = np.moveaxis(found, -1 if key == "bias" else -2, 0)
        assert [bool(np.isnan(head).any()) for head in heads] == [False, False, True, False], key


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_logits(backend, dtype):
    top, inf = np.finfo(dtype).max, np.inf
    logits = [[top, top], [-top, top], [-top, -top], [-inf, -top], [-inf, -inf], [0, -1e4]]
    logits += [[0, inf], [np.nan, 0], [-inf, np.nan]]
    inputs = {
        "values": cast([[2], [4]], dtype),
        "neighbors": np.int32([[0, 1, -1]] * len(logits)),
        "logits": np.pad(cast(logits, dtype), [(0, 0), (0, 1)])[..., None],
    }
    output, grads = with_gradients(fx.softmax_pool, inputs, np.ones((len(logits), 1), dtype))
    assert_array_equal(output[:, 0], [3, 4, 3, 4, 0, 2, np.nan, np.nan, np.nan])
    assert_array_equal(grads["logits"][:6, 1, 0], [0.5, 0, 0.5, 0, 0, 0])
    assert not np.any(grads["logits"][:, 2])


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -80), ("float64", -700)])
def test_small_weights_keep_their_precision(backend, dtype, lowest):
    logits = cast(np.linspace([0, lowest], [0, 0], 1001), dtype)
    lists = np.int32([[-1, 0]] * len(logits)) + 1
    output = fx.softmax_pool(cast([[0], [1]], dtype), lists, logits[..., None])
    powers = np.exp(logits[:, 1].astype(np.longdouble))
    assert_allclose(output[:, 0], powers / (1 + powers), rtol=8 * np.finfo(dtype).eps)


def test_float16_dots_do_not_overflow(backend):
    large = np.float16([[[300.0] * 4], [[299.0] * 4]])
    output = fx.neighbor_attention(large, large, np.float16([[[1]], [[2]]]), [[0, 1], [1, 0]])
    assert_array_equal(output, np.float16([[[1]], [[1]]]), strict=True)


@pytest.mark.parametrize("empty", "BNMKHC")
def test_empty_inputs(device, empty):
    b, n, m, k, h, c = (0 if axis == empty else 2 for axis in "BNMKHC")
    lists = np.full((b, m, k), 0 if n else -1, np.int32)
    at_points, logits = np.zeros((b, n, h, c)), np.ones((b, m, k, h))
    attention = {"queries": np.ones((b, m, h, c)), "keys": at_points, "values": at_points}
    pool = {"values": np.zeros((b, n, h * c)), "edge_values": np.zeros((b, m, k, h * c))}
    for function, inputs, shape in [
        (fx.neighbor_attention, attention | {"bias": logits}, (b, m, h, c)),
        (fx.softmax_pool, pool | {"logits": logits}, (b, m, h * c)),
    ]:
        found = run(function, inputs | {"neighbors": lists})
        assert_array_equal(found.pop("output"), np.zeros(shape), strict=True)
        assert all(found[key].shape == x.shape for key, x in inputs.items())


@pytest.mark.parametrize(("height", "width"), [(1, 1), (8, 8), (7, 31)])
def test_products_within_lists(backend, rng, height, width):
    """The first edge and the last lie in no list."""
    lists = Lists(tf.constant([0, 1, -1, 0, 0, 1]), tf.constant([1, 4, 4, 5], tf.int64))
    members = np.float64([[0, 1, 0, 1, 0, 0], [0] * 6, [0, 0, 0, 0, 1, 0]])
    shapes = (6, height), (6, width), (3, height, width)
    left, right, matrices = (normal(rng, shape) for shape in shapes)
    outer = np.einsum("me,ep,eq->mpq", members, left, right)
    product = np.einsum("me,ep,mpq->eq", members, left, matrices)
    left[[0, 2, 5]] = right[[0, 2, 5]] = np.nan
    points = tf.zeros((2, 0))
    assert_close(steps.list_outer(points, lists, left, right), outer, "float32")
    assert_close(steps.list_product(points, lists, left, matrices), product, "float32")
    assert_allclose(np.sum(steps.list_softmax(points, lists, right), 0), 2, rtol=1e-6)


def shortened(inputs, key, axis):
    return inputs | {key: inputs[key].take([0], axis)}


@pytest.mark.parametrize(
    ("name", "key", "axis"),
    [
        *[("neighbor_attention", "bias", axis) for axis in range(3)],
        *[("neighbor_attention", "keys", axis) for axis in range(3)],
        ("neighbor_attention", "values", 1),
        ("neighbor_attention", "neighbors", 0),
        *[("softmax_pool", "edge_values", axis) for axis in range(3)],
        ("softmax_pool", "logits", 1),
    ],
)
def test_a_size_of_1_is_not_broadcast(name, key, axis):
    inputs = shortened(make_inputs(name), key, axis)
    with pytest.raises(ValueError, match=key):
        getattr(fx, name)(**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=" must "):
        traced(getattr(fx, name), inputs, "nothing")(tf.nest.map_structure(tf.constant, inputs))


def test_groups_must_divide_the_channels():
    inputs = {
        "values": tf.ones((1, 3)),
        "neighbors": tf.constant([[0]]),
        "logits": tf.ones((1, 1, 2)),
    }
    with pytest.raises(ValueError, match="must divide the channels of values, got 2 groups and 3"):
        fx.softmax_pool(**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must divide the channels"):
        traced(fx.softmax_pool, inputs, "rank")(inputs)


def test_bad_arguments():
    one, ragged = tf.ones((1, 1, 1)), tf.ragged.constant([[0, 0], [0]])
    attend = functools.partial(fx.neighbor_attention, one, one)
    with pytest.raises(TypeError, match="bias must be float32 like queries, got float64"):
        attend(one, [[0]], bias=np.ones((1, 1, 1)))
    with pytest.raises(ValueError, match="scale must be a scalar"):
        attend(one, [[0]], scale=[1.0])
    with pytest.raises(ValueError, match=r"values must have shape \[N, H, V\] or \[B, N, H, V\]"):
        attend(one[0], [[0]])
    with pytest.raises(ValueError, match="values must have no batch axis"):
        attend(one[None], ragged)
    with pytest.raises(ValueError, match=r"neighbors must have shape .* M = 1 as in queries"):
        attend(one, ragged)
    with pytest.raises(TypeError, match="logits must be a RaggedTensor like neighbors"):
        fx.softmax_pool(one[0], ragged, tf.ones((2, 2, 1)))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="logits must have the same row splits"
    ):
        fx.softmax_pool(one[0], ragged, tf.ragged.constant([[[1.0]], [[1.0], [1.0]]]))
    with tf.device("CPU"), pytest.raises(tf.errors.InvalidArgumentError, match="got 1 at"):
        attend(one, [[1]])
