"""Each way of calling each differentiable op, for the tests that apply to them all.

`CASES[name](rng, n, dtype)` gives a function and its tensor arguments, for clouds of n points.
"""

from functools import partial

import numpy as np

import tf_flexops as fx
from tests.helpers import REDUCTIONS, conv_inputs, convolution, normal, random_lists


def _knn(rng, n, dtype, batch=(), queries=False, packed=False, dims=3, **options):
    dtype = "float64" if dtype == "float64" else "float32"
    inputs = {"points": normal(rng, (*batch, n, dims), dtype)}
    if queries:
        inputs["queries"] = normal(rng, (*batch, n - 2, dims), dtype)
    if packed:
        inputs["row_splits"] = np.int64([0, 2, 2, n])
    if packed and queries:
        inputs["query_row_splits"] = np.int64([0, 1, 2, n - 2])
    return lambda **x: fx.knn(**x, k=4, **options).distances, inputs


def _conv(rng, n, dtype, transpose, strided=False, normalize=False, **options):
    inputs = conv_inputs(
        rng, n, n // 2 if strided else None, 4, channels=(2, 3), transpose=transpose, dtype=dtype,
        position_type="float64" if dtype == "float64" else "float32", **options,
    )  # fmt: skip
    inputs["neighbors"][..., 0] = 0  # one very long inverse list
    return partial(convolution(transpose), normalize=normalize), inputs


def _pool(rng, n, dtype, reduction, batch=()):
    inputs = {
        "features": normal(rng, (*batch, n, 3), dtype),
        "neighbors": random_lists(rng, (*batch, n - 2, 4), n),
    }
    inputs["neighbors"][..., 0] = 0
    return partial(fx.flex_pool, reduction=reduction), inputs


def _global_pool(rng, n, dtype, reduction, batch=(), masked=False, packed=False):
    inputs = {"features": normal(rng, (*batch, n, 3), dtype)}
    if masked:
        inputs["mask"] = rng.random((*batch, n)) < 0.7
    if packed:
        inputs["row_splits"] = np.int64([0, 2, 2, n])
    return partial(fx.global_pool, reduction=reduction), inputs


def _group(rng, n, dtype, batch=(), row=(3,), slots=(4,)):
    inputs = {
        "values": normal(rng, (*batch, n, *row), dtype),
        "indices": random_lists(rng, (*batch, n - 2, *slots), n),
    }
    return fx.group, inputs


def _pack(rng, n, dtype):
    inputs = {"a": normal(rng, (n, 3), dtype), "b": normal(rng, (2, 3), dtype)}
    return lambda a, b: fx.pack([a, b])[0], inputs


def _cumsum(rng, n, dtype, row=(), packed=False, **options):
    inputs = {"x": normal(rng, (n, *row) if row else 4 * n, dtype)}
    # In a long input these cancel, so that the order of additions shows even in float32 results.
    inputs["x"][300::50], inputs["x"][325::50] = 1e12, -1e12
    if packed:
        inputs["row_splits"] = np.int64([0, 2, 2, n])
    return partial(fx.cumsum, **options), inputs


def _one_hot(rng, n, dtype):
    inputs = {name: normal(rng, (), dtype) for name in ("on_value", "off_value")}
    inputs["indices"] = random_lists(rng, (n, 2), 3)
    return partial(fx.one_hot, depth=3, axis=1, dtype=dtype), inputs


def _layout(rng, n, dtype):
    return partial(fx.filter_encode, layout="IOWH"), {"x": normal(rng, (n, 2, 1, 3), dtype)}


def _resize(rng, n, dtype, shape=(1, 4, 2), **options):
    return partial(fx.resize, **options), {"images": normal(rng, (shape[0], n, *shape[1:]), dtype)}


def _two_clouds(rng, n, dtype, names, splits, batch, packed):
    dtype = "float64" if dtype == "float64" else "float32"
    inputs = {
        name: normal(rng, (*batch, size, 3), dtype)
        for name, size in zip(names, (n, n - 2), strict=True)
    }
    if packed:
        inputs |= dict(zip(splits, np.int64([[0, 2, 2, n], [0, 1, 2, n - 2]]), strict=True))
    return inputs


def _interpolate(rng, n, dtype, batch=(), packed=False):
    names, splits = ("positions", "query_positions"), ("row_splits", "query_row_splits")
    inputs = _two_clouds(rng, n, dtype, names, splits, batch, packed)
    return fx.knn_interpolate, inputs | {"features": normal(rng, (*batch, n, 2), dtype)}


def _chamfer(rng, n, dtype, batch=(), packed=False):
    splits = "a_row_splits", "b_row_splits"
    return fx.chamfer_distance, _two_clouds(rng, n, dtype, "ab", splits, batch, packed)


CASES = {
    "knn": _knn,
    "knn-radius": partial(_knn, radius=1.5),
    "knn-9d": partial(_knn, dims=9),
    "knn-batch-queries": partial(_knn, batch=(2,), queries=True),
    "knn-packed": partial(_knn, packed=True),
    "knn-packed-queries": partial(_knn, packed=True, queries=True),
    "group": _group,
    "group-rows": partial(_group, slots=()),
    "group-labels": partial(_group, row=()),
    "group-label-rows": partial(_group, row=(), slots=()),
    "group-batch": partial(_group, batch=(2,)),
    "group-batch-rows": partial(_group, batch=(2,), slots=()),
    "pack": _pack,
    "cumsum": _cumsum,
    "cumsum-packed": partial(_cumsum, row=(3,), packed=True, exclusive=True, reverse=True),
    "one_hot": _one_hot,
    "filter_encode": _layout,
    "resize": partial(_resize, size=(5, 7)),
    "resize-nearest": partial(_resize, scales=(1.5, 0.6), method="nearest"),
    "resize-bicubic-channels-first": partial(
        _resize,
        shape=(2, 5, 3),
        size=(2, 4),
        method="bicubic",
        antialias=True,
        data_format="channels_first",
    ),
    "knn_interpolate": partial(_interpolate, batch=(2,)),
    "knn_interpolate-packed": partial(_interpolate, packed=True),
    "chamfer_distance": partial(_chamfer, batch=(2,)),
    "chamfer_distance-packed": partial(_chamfer, packed=True),
}
for _name, _transpose in [("flex_conv", False), ("flex_conv_transpose", True)]:
    _make = partial(_conv, transpose=_transpose)
    CASES[_name] = _make
    CASES[f"{_name}-strided-normalized"] = partial(_make, strided=True, normalize=True)
    CASES[f"{_name}-batch-2d"] = partial(_make, strided=True, batch=(2,), dims=2)
for _reduction in REDUCTIONS:
    _make = partial(_global_pool, reduction=_reduction)
    CASES[f"flex_pool-{_reduction}"] = partial(_pool, reduction=_reduction, batch=(2,))
    CASES[f"global_pool-{_reduction}-packed"] = partial(_make, masked=True, packed=True)
CASES["flex_pool-one-cloud"] = partial(_pool, reduction="max")
CASES["global_pool-one-cloud"] = partial(_global_pool, reduction="mean")
CASES["global_pool-batch"] = partial(_global_pool, reduction="max", batch=(2,), masked=True)
