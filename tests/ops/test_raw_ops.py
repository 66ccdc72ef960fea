"""The raw ops, gradient ops included, check all that they read: a saved graph can call them."""

import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.fuzz.recipes import RECIPES
from tests.helpers import normal, traced
from tf_flexops._library import raw_ops

Invalid = tf.errors.InvalidArgumentError
B, N, M, K, D, CIN, COUT = 2, 6, 5, 4, 3, 7, 8


def valid_calls():
    """Maps a name to an op, its inputs and its attributes. Inputs that are not read are None."""
    rng = np.random.default_rng(0)
    points, queries = normal(rng, (B, N, D)), normal(rng, (B, M, D))
    at_points, at_queries = normal(rng, (B, N, CIN)), normal(rng, (B, M, CIN))
    neighbors = rng.integers(0, N, (B, M, K), np.int32)
    splits = np.arange(M + 1) * K + np.arange(B)[:, None] * M * K
    dense = {"neighbors": neighbors, "neighbor_splits": None}
    ragged = {"neighbors": neighbors.ravel(), "neighbor_splits": splits}

    def invert(**attributes):
        found = raw_ops.flexops_invert_neighbors(points, neighbors, np.int64([]), **attributes)
        return {name: value.numpy() for name, value in found._asdict().items()}

    clouds = {"features": at_points, "positions": points, "query_positions": queries}
    weights = {"theta": normal(rng, (D, CIN, COUT)), "bias": normal(rng, (CIN, COUT))}
    conv = clouds | {"neighbors": neighbors}
    upstream = {"output_grad": normal(rng, (B, M, COUT))}
    offsets = clouds | upstream | {"theta": weights["theta"]}
    search = {"points": points, "queries": queries, "radius": np.array(9, np.float32)}
    packed = {"points": points[0], "queries": queries[0]}
    packed |= {"row_splits": np.int64([0, 2, N]), "query_row_splits": np.int64([0, 1, M])}
    distances = {"distances": np.ones((B, M, K), "f"), "distances_grad": normal(rng, (B, M, K))}
    winners = {"output_grad": at_queries, "winners": np.zeros((B, M, CIN), np.int32)}
    hot = {"depth": np.array(N), "on_value": np.ones((), "f"), "off_value": np.zeros((), "f")}
    resizing = {"size": np.int32([M, K]), "scales": None, "offsets": np.zeros(2)}
    resizing["cubic_coeff"] = np.array(-0.75)
    images_shape = {"images_shape": np.int64([B, N, M, CIN])}
    samples = {"num_samples": np.array(K), "row_splits": None}
    packed_samples = {"num_samples": np.int64([3, 1]), "row_splits": packed["row_splits"]}
    grid = {"voxel_size": np.ones((), "f"), "row_splits": packed["row_splits"]}
    voxels = {"voxels": rng.integers(0, N, M, np.int32), "num_voxels": np.array(N)}
    weighted = {"neighbors": neighbors, "weights": normal(rng, (B, M, K))}
    calls = {
        "knn": (search | {"row_splits": None, "query_row_splits": None}, {"k": K}),
        "knn-packed": (search | packed, {"k": K, "packed": True}),
        "knn_grad": (
            {"points": points, "queries": queries, "neighbors": neighbors}
            | invert(by_slot=True)
            | distances,
            {},
        ),
        "flex_conv": (conv | weights, {}),
        "flex_conv_transpose": (conv | weights | invert() | {"features": at_queries}, {}),
        "flex_conv_weight_grad": (conv | upstream, {}),
        "flex_pool_max_grad": (winners | invert(), {}),
        "group": ({"values": at_points, "indices": neighbors, "fill_value": np.zeros((), "f")}, {}),
        "invert_neighbors-by_slot": ({"points": points} | dense, {"by_slot": True}),
        "check_row_splits": ({"values": points[0], "row_splits": packed["row_splits"]}, {}),
        "cumsum": ({"x": points, "row_splits": None}, {"axis": -1}),
        "cumsum-packed": ({"x": points[0], "row_splits": packed["row_splits"]}, {"packed": True}),
        "one_hot": ({"indices": neighbors} | hot, {"axis": 1}),
        "permute": ({"x": normal(rng, (B, N, M, K))}, {"layout": "ABCD", "output_layout": "DBAC"}),
        "resize": ({"images": normal(rng, (B, N, M, CIN))} | resizing, {}),
        "resize_grad": ({"output_grad": normal(rng, (B, M, K, CIN))} | resizing | images_shape, {}),
        "farthest_point_sample": ({"points": points} | samples, {}),
        "farthest_point_sample-packed": ({"points": points[0]} | packed_samples, {"packed": True}),
        "highest_scores": ({"scores": rng.random((B, N))} | samples, {}),
        "voxelize": ({"points": points[0]} | grid, {}),
        "voxel_means": ({"features": at_queries[0]} | voxels, {}),
        "weighted_sum": ({"features": at_points} | weighted, {}),
        "weighted_sum_transpose": ({"features": at_queries} | weighted | invert(by_slot=True), {}),
        "neighbor_dots": (
            {"features": at_points, "neighbors": neighbors, "rows": at_queries},
            {"W": tf.float32},
        ),
        "normals": ({"points": points, "neighbors": neighbors}, {}),
        "knn_bruteforce": ({"position": normal(rng, (B, D, N))}, {"K": K}),
    }
    for name, inputs in [
        ("flex_conv_offset_grad", offsets),
        ("flex_pool", {"features": at_points}),
        ("flex_pool_winners", {"features": at_points}),
        ("invert_neighbors", {"points": points}),
    ]:
        calls[name] = inputs | dense, {}
        calls[f"{name}-ragged"] = inputs | ragged, {"ragged": True}
    return calls


CALLS = valid_calls()
calls = pytest.mark.parametrize("name", CALLS)


def arrays(name):
    return {key: value for key, value in CALLS[name][0].items() if value is not None}


def function_name(name):
    return name if name == "knn_bruteforce" else f"flexops_{name.split('-')[0]}"


def call(name, **changes):
    inputs, attributes = CALLS[name]
    inputs = {key: np.int64([]) if value is None else value for key, value in inputs.items()}
    return getattr(raw_ops, function_name(name))(**inputs | attributes | changes)


def ints(*shape):
    return tf.zeros(shape, tf.int32)


def test_every_op_is_covered():
    fallbacks = [name for name in vars(raw_ops) if name.endswith("_eager_fallback")]
    functions = {name.removesuffix("_eager_fallback") for name in fallbacks}
    assert functions == set(map(function_name, CALLS))
    assert functions == set(RECIPES)


@calls
def test_inferred_shapes_are_the_true_ones(backend, name):
    constants = ("depth", "size", "images_shape", "num_samples", "num_voxels")
    inputs = {key: value for key, value in arrays(name).items() if key not in constants}
    inferred = traced(lambda **x: call(name, **x), inputs, "shape").output_shapes
    assert tf.nest.flatten(inferred) == [output.shape for output in tf.nest.flatten(call(name))]


# Ops that check on behalf of a public function use its name for the argument.
PUBLIC_NAMES = {"values": "features", "points": "positions", "neighbors": "indices"}
ANY_RANK = {("cumsum", "x"), ("cumsum-packed", "x"), ("one_hot", "indices")}


@calls
def test_wrong_rank(name):
    for key, value in arrays(name).items():
        if (name, key) in ANY_RANK:
            continue
        message = f"({key}|{PUBLIC_NAMES.get(key, key)}).* must have shape"
        may_be_scalar = value.ndim == 0 or key == "num_samples"
        for wrong in [value[None, None], *([] if may_be_scalar else [value.flat[0]])]:
            with pytest.raises(Invalid, match=message):
                call(name, **{key: wrong})
            with pytest.raises(ValueError, match=message):
                traced(lambda **x: call(name, **x), {key: wrong}, "shape")


# Axes whose size no other input has to match.
FREE_AXES = {
    "knn": "points:1 queries:1",
    "knn_grad": "inverse:0",
    "flex_conv": "neighbors:2",
    "flex_conv_transpose": "neighbors:2 inverse:0",
    "flex_conv_weight_grad": "features:2 neighbors:2 output_grad:2",
    "flex_conv_offset_grad": "neighbors:2",
    "flex_conv_offset_grad-ragged": "neighbors:0",
    "flex_pool": "features:1 features:2 neighbors:1 neighbors:2",
    "flex_pool-ragged": "features:1 features:2 neighbors:0 neighbor_splits:1",
    "flex_pool_max_grad": "inverse:0 inverse_splits:1",
    "group": "values:1 values:2 indices:1 indices:2",
    "invert_neighbors": "points:1 points:2 neighbors:1 neighbors:2",
    "invert_neighbors-ragged": "points:1 points:2 neighbors:0 neighbor_splits:1",
    "check_row_splits": "values:1 row_splits:0",
    "cumsum": "x:0 x:1 x:2",
    "cumsum-packed": "x:1 row_splits:0",
    "one_hot": "indices:0 indices:1 indices:2",
    "permute": "x:0 x:1 x:2 x:3",
    "resize": "images:0 images:1 images:2 images:3",
    "farthest_point_sample": "points:0 points:1 points:2",
    "farthest_point_sample-packed": "points:1",
    "highest_scores": "scores:0 scores:1",
    "voxelize": "points:1 row_splits:0",
    "voxel_means": "features:1",
    "weighted_sum": "features:1 features:2",
    "weighted_sum_transpose": "features:2 inverse:0 inverse_splits:1",
    "neighbor_dots": "features:1 neighbors:2",
    "normals": "points:1 neighbors:1 neighbors:2",
    "knn_bruteforce": "position:0 position:1 position:2",
}
FREE_AXES["flex_pool_winners"] = FREE_AXES["flex_pool"]
FREE_AXES["flex_pool_winners-ragged"] = FREE_AXES["flex_pool-ragged"]
FREE_AXES["invert_neighbors-by_slot"] = FREE_AXES["invert_neighbors"]


@calls
def test_mismatched_sizes(name):
    accepted = set()
    for key, value in arrays(name).items():
        for axis, size in enumerate(value.shape):
            try:
                call(name, **{key: value.take([*range(size), size - 1], axis)})
                accepted.add(f"{key}:{axis}")
            except Invalid as error:
                assert re.search("must (have shape|end at)", error.message)  # noqa: PT017
    assert accepted == set(FREE_AXES.get(name, "").split())


@calls
def test_all_inputs_empty_along_one_dimension(backend, name):
    """Sizes are distinct here, so each stands for one dimension."""
    for size in (B, N, M, K, D, CIN, COUT):
        changes = {
            key: np.zeros([0 if s == size else s for s in value.shape], value.dtype)
            for key, value in arrays(name).items()
        }
        try:
            outputs = call(name, **changes)
        except Invalid as error:
            assert " must " in error.message  # noqa: PT017
            continue
        assert not any(np.isnan(output).any() for output in tf.nest.flatten(outputs))


def inputs_named(*keys):
    pairs = [(name, key) for name in CALLS for key in keys if key in arrays(name)]
    # A transpose reads only the inverse of its lists, and no label is bad.
    unchecked = {(name, "neighbors") for name in CALLS if "transpose" in name}
    unchecked.add(("one_hot", "indices"))
    pairs = [pair for pair in pairs if pair not in unchecked]
    return pytest.mark.parametrize(("name", "key"), pairs)


def replaced(array, position, value):
    array = array.copy()
    array.flat[position] = value
    return array


@inputs_named("neighbors", "indices", "inverse", "voxels")
def test_bad_index(simd_level, name, key):
    end = N if key != "inverse" else M * K if name in ("knn_grad", "weighted_sum_transpose") else M
    for position in (0, -1):
        for bad in (-2, end, 2**31 - 1, -(2**31)):
            with pytest.raises(Invalid, match=rf"must be -1 or in \[0, {end}\), got {bad}"):
                call(name, **{key: replaced(arrays(name)[key], position, bad)})


@inputs_named("neighbor_splits", "inverse_splits", "row_splits", "query_row_splits")
def test_bad_splits(simd_level, name, key):
    splits = arrays(name)[key]
    message = key if "row" in key else f"splits of {key.removesuffix('_splits')}"
    for position in (0, 1, splits.size // 2, -1):
        for bad in (-1, splits.max() + 1, 2**63 - 1, -(2**63)):
            with pytest.raises(Invalid, match=message):
                call(name, **{key: replaced(splits, position, bad)})
    with pytest.raises(Invalid, match=message):
        call(name, **{key: replaced(splits, -1, 0)})


def test_winners_that_name_no_point_pass_no_gradient(backend):
    for bad in (-2, N, 2**31 - 1):
        assert not np.any(call("flex_pool_max_grad", winners=np.full((B, M, CIN), bad, np.int32)))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("knn", {"k": 0}, "'k'"),
        ("knn", {"k": 2**31}, "k must be in"),
        ("knn", {"method": "fast"}, "'method'"),
        ("knn", {"radius": -1.0}, "radius must be 0 or more"),
        ("knn", {"packed": True}, "points with row_splits must have shape"),
        ("flex_pool", {"reduction": "min"}, "'reduction'"),
        ("flex_pool", {"ragged": True}, "neighbors must have shape"),
        ("invert_neighbors-ragged", {"by_slot": True}, "by_slot needs dense lists"),
        ("cumsum", {"axis": 3}, r"axis must be in \[-3, 3\) for x of shape \[2, 6, 3\], got 3"),
        ("cumsum", {"axis": -(2**63)}, "axis must be in"),
        ("cumsum", {"packed": True}, "row_splits must have shape"),
        ("one_hot", {"axis": -5}, r"axis must be in \[-4, 4\)"),
        ("one_hot", {"axis": 2**32}, "axis must be in"),
        ("one_hot", {"depth": -(2**63)}, "depth must be at least 1"),
        ("one_hot", {"depth": 2**63 - 1}, "too large to address"),
        ("permute", {"layout": ""}, "layout must be 4 different capital letters, got ''"),
        ("permute", {"layout": "ABCDE"}, "layout must be 4 different"),
        ("permute", {"layout": "AACD", "output_layout": "AACD"}, "layout must be 4 different"),
        ("permute", {"layout": "abcd", "output_layout": "abcd"}, "layout must be 4 different"),
        ("permute", {"output_layout": "ABC"}, "output_layout must be a permutation of ABCD"),
        ("permute", {"output_layout": "ABCC"}, "output_layout must be a permutation"),
        ("knn_bruteforce", {"K": 0}, "'K'"),
        ("knn_bruteforce", {"K": 2**31}, "K must be in"),
    ],
)
def test_bad_attribute(name, changes, message):
    with pytest.raises(Invalid, match=message):
        call(name, **changes)


def test_sizes_that_only_empty_tensors_can_have():
    with pytest.raises(Invalid, match=r"features must have shape .*N < 2\^31"):
        call("flex_pool", features=tf.zeros((B, 2**31, 0)))
    with pytest.raises(Invalid, match="too large to address"):
        call("flex_pool", features=tf.zeros((0, 2**40)), neighbors=ints(2**30, 0))
    with pytest.raises(Invalid, match="too large to address"):
        call("permute", x=tf.zeros((0, 2**40, 1, 2**40)))
    assert call("cumsum", x=tf.zeros((0, 2**40, 2**40)), axis=0).shape == (0, 2**40, 2**40)


@calls
def test_an_empty_input_whose_other_sizes_overflow(name):
    """No kernel gets to multiply them."""
    for key, value in arrays(name).items():
        if value.ndim > 1 and (name, key) not in ANY_RANK:
            hollow = tf.zeros([0, *[2**63 - 1] * (value.ndim - 1)], value.dtype)
            with pytest.raises(Invalid, match=" must "):
                call(name, **{key: hollow})


def test_empty_inputs_are_addressable_up_to_a_limit(backend):
    def pool(channels):
        return call("flex_pool", features=tf.zeros((0, channels)), neighbors=ints(0, 0)).output

    assert pool(2**47 - 1).shape == (0, 2**47 - 1)
    with pytest.raises(Invalid, match=r"features must have sizes that multiply to less than 2\^47"):
        pool(2**47)


def test_inverting_countless_lists_of_width_0(backend):
    found = call(
        "invert_neighbors", points=tf.zeros((2**15, 1, 1)), neighbors=ints(2**15, 2**31 - 1, 0)
    )
    assert found.inverse.shape == (0,)
    assert_array_equal(found.inverse_splits, np.zeros((2**15, 2), np.int64), strict=True)


def test_convolving_countless_channels_into_none(backend):
    shapes = {"features": (0, 2**40), "positions": (0, D), "query_positions": (1, D)}
    inputs = {key: tf.zeros(shape) for key, shape in shapes.items()}
    inputs |= {"neighbors": [[-1]], "theta": tf.zeros((D, 2**40, 0))}
    output, counts = call("flex_conv", **inputs, bias=tf.zeros((2**40, 0)))
    assert output.shape == (1, 0)
    assert_array_equal(counts, [0])
    grad = call("flex_conv_offset_grad", **inputs, output_grad=tf.zeros((1, 0)))
    assert_array_equal(grad, np.zeros((1, D)))


def test_sampling_empty_clouds_of_countless_dimensions(backend):
    inputs = {"points": tf.zeros((0, 2**40)), "row_splits": np.int64([0, 0, 0])}
    assert_array_equal(call("farthest_point_sample-packed", **inputs), [-1] * 4)


@pytest.mark.parametrize(
    ("name", "empty"),
    [("farthest_point_sample", {"points": np.zeros((0, D))}), ("highest_scores", {"scores": []})],
)
def test_sampling_no_clouds_with_a_count_for_each(backend, name, empty):
    inputs = empty | {"num_samples": np.int64([]), "row_splits": np.int64([0])}
    assert call(name, **inputs, packed=True).shape == (0,)


def test_empty_clouds_take_no_scratch_for_their_dimensions(simd_level):
    """A few rows for each cloud would be 450 GB."""
    splits = np.zeros(2**20, np.int64)
    splits[-1] = 2
    inputs = {"points": np.eye(2, 2**14, dtype="f"), "row_splits": splits}
    found = call("knn-packed", **inputs, self_query=True, k=2)
    assert_array_equal(found.indices, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("name", "changes", "key", "shape"),
    [
        ("knn", {"k": 2**31 - 1, "self_query": True}, "points", (2**10, 2**30, D)),
        ("knn_bruteforce", {"K": 2**31 - 1}, "position", (2**10, D, 2**30)),
        ("highest_scores", {"num_samples": 2**31 - 1}, "scores", (2**40, 1)),
        ("voxel_means", {"num_voxels": 2**31 - 1}, "features", (M, 2**40)),
    ],
)
def test_a_graph_never_holds_a_shape_whose_size_overflows(name, changes, key, shape):
    """TensorFlow would abort as it optimised the graph."""
    function = tf.function(lambda x: call(name, **changes, **{key: x}), autograph=False)
    with pytest.raises(ValueError, match="too large to address"):
        function.get_concrete_function(tf.TensorSpec(shape, arrays(name)[key].dtype))


def test_a_constant_whose_length_is_not_inferred_is_not_read_past_its_end():
    def sample(points, row_splits):
        counts = tf.unique(np.int64([3, 1])).y
        inputs = {"points": points, "row_splits": row_splits, "num_samples": counts}
        return call("farthest_point_sample-packed", **inputs)

    def trace(splits):
        specs = tf.TensorSpec([N, D]), tf.TensorSpec([splits], tf.int64)
        return tf.function(sample, autograph=False).get_concrete_function(*specs)

    assert trace(2**30).output_shapes.as_list() == [None]
    assert trace(None).output_shapes.is_compatible_with([4])
