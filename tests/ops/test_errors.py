"""Bad arguments to the public functions: the error's type, and the name in its message."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import traced

Invalid = tf.errors.InvalidArgumentError


def floats(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def ints(*shape, value=0, dtype="int32"):
    return np.full(shape, value, dtype)


CONV = {
    "features": floats(5, 2),
    "positions": floats(5, 3),
    "neighbors": ints(5, 4),
    "theta": floats(3, 2, 6),
    "bias": floats(2, 6),
}
GOOD = {
    "knn": {"points": floats(5, 3), "k": 2},
    "flex_conv": CONV,
    "flex_conv_transpose": CONV,
    "flex_pool": {"features": floats(5, 2), "neighbors": ints(5, 4)},
    "group": {"values": floats(5, 2), "indices": ints(5, 4)},
    "global_pool": {"features": floats(5, 2)},
    "cumsum": {"x": floats(5, 2)},
    "one_hot": {"indices": ints(5, 2), "depth": 3},
    "filter_encode": {"x": floats(2, 3, 4, 5), "layout": "OIHW"},
    "filter_decode": {"x": floats(2, 3, 4, 5), "layout": "OIHW"},
}
LAYOUTS = "filter_encode filter_decode"
CONVOLUTIONS = "flex_conv flex_conv_transpose"
PACKED = {"queries": floats(4, 3), "row_splits": np.int64([0, 2, 5])}

# Each row: the functions, the changed arguments and the message.
WRONG_TYPES = [
    ("knn", {"k": 2.0}, "k must be a Python integer, got 2.0"),
    ("knn", {"k": True}, "k must be a Python integer"),
    ("knn", {"k": np.array(2)}, "k must be a Python integer"),
    ("knn", {"points": None}, "points must be a tensor, got None"),
    ("knn", {"points": ints(5, 3)}, "points must be .*float32.*, got int32"),
    (CONVOLUTIONS, {"bias": tf.ragged.constant([[1.0], []])}, "bias must be dense, got a Ragged"),
    ("knn", {"queries": floats(5, 3, dtype="float64")}, "queries must be float32 .*got float64"),
    ("knn", {"queries": floats(5, 3, dtype="float16")}, "queries must be float32 .*got float16"),
    ("knn", {"radius": "near"}, "radius must be a number"),
    ("knn global_pool cumsum", {"row_splits": np.float32([0, 5])}, "row_splits must be integers"),
    (CONVOLUTIONS, {"theta": floats(3, 2, 6, dtype="float64")}, "theta must be float32"),
    (CONVOLUTIONS, {"bias": floats(2, 6, dtype="float16")}, "bias must be float32"),
    (CONVOLUTIONS, {"positions": ints(5, 3)}, "positions must be .*got int32"),
    (CONVOLUTIONS, {"query_positions": floats(5, 3, dtype="float64")}, "query_positions must be"),
    (CONVOLUTIONS, {"normalize": "yes"}, "normalize"),
    (f"{CONVOLUTIONS} flex_pool", {"neighbors": floats(5, 4)}, "neighbors must be integers"),
    (f"{CONVOLUTIONS} flex_pool", {"neighbors": [[0.5]]}, "neighbors must be integers"),
    (f"{CONVOLUTIONS} flex_pool global_pool", {"features": ints(5, 2)}, "features must be .*int32"),
    ("group", {"indices": ints(5, dtype="bool")}, "indices must be integers, got bool"),
    ("group", {"values": ["a"]}, "values must be .*got string"),
    ("group", {"fill_value": None}, "fill_value must be"),
    ("global_pool", {"mask": ints(5)}, "mask must be bool, got int32"),
    (f"cumsum {LAYOUTS}", {"x": ["a"]}, "x must be of a float type, .*got string"),
    (f"cumsum {LAYOUTS}", {"x": floats(1, 1, 1, 1, dtype="complex64")}, "x must .*got complex64"),
    ("cumsum", {"x": ints(5, dtype="uint8")}, "x must .*int32 or int64, got uint8"),
    ("cumsum", {"exclusive": "yes"}, "exclusive must be True or False, got 'yes'"),
    ("cumsum", {"reverse": None}, "reverse must be True or False"),
    ("cumsum one_hot", {"axis": 1.0}, "axis must be an integer .*got 1.0"),
    ("cumsum one_hot", {"axis": True}, "axis must be an integer"),
    ("cumsum one_hot", {"axis": floats()}, "axis must be an integer"),
    ("one_hot", {"indices": floats(5)}, "indices must be integers, got float32"),
    ("one_hot", {"depth": 3.0}, "depth must be an integer, got 3.0"),
    ("one_hot", {"depth": True}, "depth must be an integer"),
    ("one_hot", {"depth": floats()}, "depth must be integers, got float32"),
    ("one_hot", {"depth": None}, "depth must be a tensor, got None"),
    ("one_hot", {"on_value": "hot"}, "on_value must be a number"),
    ("one_hot", {"dtype": "complex64"}, "dtype must be a float or integer type.*got complex64"),
    ("one_hot", {"dtype": "real"}, "dtype must be .*got 'real'"),
    (LAYOUTS, {"layout": list("OIHW")}, "layout must be a string"),
]
WRONG_VALUES = [
    ("knn", {"k": 0}, "k must be at least 1.*got 0"),
    ("knn", {"k": 2**31}, "k must be .*below 2"),
    ("knn", {"method": "fast"}, "method must be one of 'auto', 'tree', 'brute', got 'fast'"),
    ("knn", {"radius": -1}, "radius must be 0 or more, got -1"),
    ("knn", {"radius": np.nan}, "radius must be 0 or more, got nan"),
    ("knn", {"points": [[1.0], []]}, "points cannot be converted"),
    ("knn", {"query_row_splits": [0, 5]}, "query_row_splits needs queries"),
    ("knn", PACKED, "need row_splits and query_row_splits, got only row_splits"),
    ("knn", {"queries": floats(4, 3), "query_row_splits": [0, 4]}, "got only query_row_splits"),
    ("flex_pool global_pool", {"reduction": "min"}, "reduction must be one of .*got 'min'"),
    ("group", {"values": ints(5), "fill_value": np.nan}, "fill_value must fit .*int32, got nan"),
    ("group", {"values": ints(5), "fill_value": 0.5}, "fill_value must fit"),
    ("group", {"values": ints(5, dtype="uint8"), "fill_value": -1}, "fill_value must fit .*uint8"),
    ("cumsum one_hot", {"axis": 2**63}, "axis must be in"),
    ("one_hot", {"depth": 0}, "depth must be at least 1.*got 0"),
    ("one_hot", {"depth": 2**63}, "depth must be .*below 2"),
    ("one_hot", {"dtype": "int32", "on_value": 0.9}, "on_value must fit the type int32, got 0.9"),
    ("one_hot", {"dtype": "int32", "on_value": np.nan}, "on_value must fit"),
    ("one_hot", {"dtype": "int64", "on_value": 2**70}, "on_value must fit"),
    ("one_hot", {"dtype": "uint8", "off_value": -1}, "off_value must fit the type uint8"),
    ("one_hot", {"dtype": "bool", "on_value": 2}, "on_value must fit the type bool"),
    (LAYOUTS, {"layout": "OOHW"}, "layout must be a permutation of OHWI.*got 'OOHW'"),
    (LAYOUTS, {"layout": "OIHWW"}, "layout must be a permutation"),
    (LAYOUTS, {"layout": "OCHW"}, "layout must be a permutation"),
    (LAYOUTS, {"layout": ""}, "layout must be a permutation"),
]
WRONG_SHAPES = [
    ("knn", {"points": floats(5)}, r"points must have shape \[N, D\] or \[B, N, D\], got \[5\]"),
    ("knn", {"points": floats(1, 1, 5, 3)}, "points must have shape"),
    ("knn", {"points": floats(5, 0)}, "points must have shape .*D >= 1"),
    ("knn", {"queries": floats(4, 2)}, r"queries must .*D = 3 as in points, got \[4, 2\]"),
    ("knn", {"queries": floats(1, 4, 3)}, "queries must have shape"),
    ("knn", {"points": floats(2, 5, 3), "queries": floats(1, 4, 3)}, "queries must .*B = 2"),
    ("knn", {"radius": floats(2)}, "radius must have shape"),
    ("knn", {"points": floats(1, 5, 3), "row_splits": np.int64([0, 5])}, "points with row_splits"),
    ("knn", PACKED | {"query_row_splits": np.int64([0, 4])}, "query_row_splits must .*B = 2"),
    ("knn global_pool cumsum", {"row_splits": np.int64([[0, 5]])}, "row_splits must have shape"),
    ("knn global_pool cumsum", {"row_splits": np.int64([])}, "row_splits must have shape"),
    (CONVOLUTIONS, {"features": floats(6, 2)}, r"features must .* = 5 .*got \[6, 2\]"),
    (CONVOLUTIONS, {"features": floats(1, 5, 2)}, "features must have shape"),
    (CONVOLUTIONS, {"positions": floats(5)}, "positions must have shape"),
    (CONVOLUTIONS, {"query_positions": floats(5, 2)}, "query_positions must .*D = 3"),
    (CONVOLUTIONS, {"neighbors": ints(4, 4)}, "neighbors must .*M = 5 as in query_positions"),
    (CONVOLUTIONS, {"theta": floats(2, 2, 6)}, "theta must .*D = 3"),
    (CONVOLUTIONS, {"theta": floats(3, 1, 6)}, "theta must .*Cin = 2"),
    (CONVOLUTIONS, {"theta": floats(1, 3, 2, 6)}, "theta must have shape"),
    (CONVOLUTIONS, {"bias": floats(2, 5)}, "bias must .*Cout = 6"),
    (CONVOLUTIONS, {"bias": floats(6)}, "bias must have shape"),
    (f"{CONVOLUTIONS} flex_pool", {"neighbors": ints(5)}, "neighbors must have shape"),
    (f"{CONVOLUTIONS} flex_pool", {"neighbors": ints(1, 5, 4)}, "neighbors must have shape"),
    ("flex_pool", {"features": floats(2, 5, 2), "neighbors": ints(3, 5, 4)}, "neighbors .*B = 2"),
    ("flex_pool global_pool", {"features": floats(5)}, "features must have shape"),
    ("flex_pool global_pool", {"features": floats(1, 1, 5, 2)}, "features must have shape"),
    ("group", {"values": floats()}, "values must have shape"),
    ("group", {"values": floats(1, 1, 5, 2)}, "values must have shape"),
    ("group", {"indices": ints()}, "indices must have shape"),
    ("group", {"indices": ints(1, 5, 4)}, "indices must have shape"),
    ("group", {"values": floats(2, 5, 2)}, "indices must .*B = 2"),
    ("group", {"fill_value": floats(2)}, "fill_value must have shape"),
    ("global_pool", {"mask": ints(1, dtype="bool")}, "mask must have"),
    ("global_pool", {"mask": ints(dtype="bool")}, "mask must have"),
    ("global_pool", {"features": floats(5, 5, 2), "mask": ints(5, dtype="bool")}, "mask must have"),
    ("global_pool", {"features": floats(1, 5, 2), "row_splits": ints(2)}, "features with row_spl"),
    ("cumsum", {"x": floats()}, "x must have at least one axis, got a scalar"),
    ("cumsum", {"axis": 2}, r"axis must be in \[-2, 2\) for x of shape \[5, 2\], got 2"),
    ("cumsum", {"axis": -3}, "axis must be in .*got -3"),
    ("one_hot", {"axis": 3}, r"axis must be in \[-3, 3\) for indices of shape \[5, 2\], got 3"),
    ("one_hot", {"axis": -4}, "axis must be in .*got -4"),
    ("one_hot", {"depth": ints(1, value=3)}, r"depth must have shape \[\], got \[1\]"),
    ("one_hot", {"off_value": floats(2)}, "off_value must have shape"),
    ("one_hot", {"depth": 2**62}, f"depth must .* {2**62}.* too large to address"),
    ("filter_encode", {"x": floats(2, 3, 4)}, r"x must have shape \[O, I, H, W\], got \[2, 3, 4\]"),
    ("filter_decode", {"x": floats(1, 1, 1, 1, 1)}, r"x must have shape \[O, H, W, I\]"),
]
WRONG_CONTENTS = [
    ("knn", {"radius": np.array(-1.0)}, "radius must be 0 or more, got -1"),
    ("knn", {"radius": np.array(np.nan)}, "radius must be 0 or more"),
    ("knn global_pool", {"row_splits": np.int64([0, 3, 2, 5])}, "row_splits must not fall, got 2"),
    ("knn global_pool", {"row_splits": np.int64([0, 2**40, 5])}, "row_splits must not fall"),
    ("knn global_pool", {"row_splits": np.int64([1, 5])}, "row_splits must start at 0, got 1"),
    ("knn global_pool", {"row_splits": np.int64([-1, 5])}, "row_splits must start at 0, got -1"),
    ("knn global_pool", {"row_splits": np.int64([0, 4])}, "row_splits must end at .*5, got 4"),
    ("knn global_pool", {"row_splits": np.int64([0, 6])}, "row_splits must end at .*5, got 6"),
    ("knn", PACKED | {"query_row_splits": np.int64([0, 2, 5])}, "query_row_splits must end"),
    ("cumsum", {"row_splits": np.int64([0, 3, 2, 5])}, "row_splits must not fall, got 2"),
    ("cumsum", {"row_splits": np.int64([1, 5])}, "row_splits must start at 0, got 1"),
    ("cumsum", {"row_splits": np.int64([0, 5]), "axis": 1}, "row_splits must end at .*2, got 5"),
]


def each(*tables):
    rows = [(name, *row) for table in tables for names, *row in table for name in names.split()]
    ids = [f"{name}-{'-'.join(changes)}" for name, changes, _ in rows]
    return pytest.mark.parametrize(("name", "changes", "message"), rows, ids=ids)


def call(name, changes, knowing=None):
    """Calls eagerly or, given what is known of the arrays' shapes, through a graph."""
    arguments = GOOD[name] | changes
    if knowing is None:
        return getattr(fx, name)(**arguments)
    arrays = {key: tf.constant(x) for key, x in arguments.items() if isinstance(x, np.ndarray)}
    return traced(partial(getattr(fx, name), **arguments), arrays, knowing)(arrays)


eager_and_graph = pytest.mark.parametrize("knowing", [None, "shape"], ids=["eager", "graph"])


@eager_and_graph
@each(WRONG_TYPES)
def test_wrong_type(name, changes, message, knowing):
    with pytest.raises(TypeError, match=message):
        call(name, changes, knowing)


@eager_and_graph
@each(WRONG_VALUES, WRONG_SHAPES)
def test_wrong_value_or_shape(name, changes, message, knowing):
    with pytest.raises(ValueError, match=message):
        call(name, changes, knowing)


@each(WRONG_SHAPES)
def test_wrong_shape_that_shows_only_when_the_graph_runs(name, changes, message):
    with pytest.raises(Invalid, match=message):
        call(name, changes, "nothing")


@eager_and_graph
@each(WRONG_CONTENTS)
def test_wrong_contents(name, changes, message, knowing):
    with pytest.raises(Invalid, match=message):
        call(name, changes, knowing)


@eager_and_graph
@pytest.mark.parametrize("name", [*CONVOLUTIONS.split(), "flex_pool", "group"])
def test_bad_index(simd_level, name, knowing):
    key = "indices" if name == "group" else "neighbors"
    # Narrowing by wrapping around would turn the wider ones into 0 or -1.
    for bad in [
        *np.int32([-2, 5, 2**31 - 1, -(2**31)]),
        *np.int64([2**32, 2**32 - 1, -(2**32)]),
        np.uint32(2**32 - 1),
        np.uint64(2**64 - 1),
    ]:
        indices = ints(5, 4, dtype=bad.dtype)
        indices[4, 3] = bad
        with pytest.raises(Invalid, match=rf"{key} must be -1 or in \[0, 5\), got .* position 19"):
            call(name, {key: indices}, knowing)


@pytest.mark.parametrize("position", [0, 63, 64, 2**19 - 1, 2**19, 2**20 + 2])
def test_one_bad_index_among_many(simd_level, position):
    indices = ints(2**20 + 3)
    indices[position] = 1
    with pytest.raises(Invalid, match=f"indices .*got 1 at flat position {position} "):
        fx.group(floats(1), indices)


@pytest.mark.parametrize(
    ("depth", "error", "message"),
    [
        (2**45, Invalid, "is too large to address"),
        (2**45 - 1, tf.errors.ResourceExhaustedError, r"needs \d+ bytes, and this machine has"),
    ],
)
def test_an_output_that_cannot_fit_is_refused_before_it_is_allocated(depth, error, message):
    with tf.device("/CPU:0"), pytest.raises(error, match=rf"shape \[1, {depth}\] {message}"):
        fx.one_hot([0], depth)


def test_an_index_cannot_reach_the_next_cloud(simd_level):
    with pytest.raises(Invalid, match=r"neighbors must be -1 or in \[0, 5\), got 5"):
        fx.flex_pool(floats(2, 5, 1), [[[5]], [[0]]])


@pytest.mark.parametrize(
    ("clouds", "error", "message"),
    [
        ([], ValueError, "clouds must hold at least one array"),
        ([floats(2, 3), floats(2, 4)], ValueError, r"clouds\[1\] must have rows of shape \(3,\)"),
        ([floats(2, 3), floats(2)], ValueError, r"clouds\[1\] must have rows of shape"),
        ([floats()], ValueError, r"clouds\[0\] .*got a scalar"),
        ([floats(2), ints(2)], TypeError, r"clouds\[1\] must be float32 like clouds\[0\]"),
        ([floats(2), None], TypeError, r"clouds\[1\] must be a tensor"),
    ],
)
def test_pack(clouds, error, message):
    with pytest.raises(error, match=message):
        fx.pack(clouds)
