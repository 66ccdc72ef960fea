"""For each raw op, a function that draws valid inputs and attributes."""

import math
from functools import partial

import numpy as np

from tests.fuzz.draws import ANY_TYPES, FEATURE_TYPES, POSITION_TYPES, Redraw, odd_floats

UNREAD = np.int64([])


def _lists(draw, batch, rows, sources, ragged):
    if ragged:
        neighbors, splits = draw.ragged(batch, rows, sources)
    else:
        neighbors, splits = draw.indices((*batch, rows, draw.size()), sources), UNREAD
    return {"neighbors": neighbors, "neighbor_splits": splits}


def _inverse(draw, neighbors, sources, by_slot=False):
    inverse, splits = draw.inverse(neighbors, sources, by_slot)
    return {"inverse": inverse, "inverse_splits": splits}


def _magnitude(draw, dtype):
    """A number above 0."""
    odd = odd_floats(dtype)
    usual = draw.chance(0.7)
    return np.array(draw.rng.exponential() if usual else draw.pick(*odd[odd > 1e-37]), dtype)


def knn(draw):
    dtype, dims = draw.pick(*POSITION_TYPES), draw.dims()
    packed, self_query = draw.chance(0.4), draw.chance(0.5)
    batch, n, k = () if packed else draw.batch(), draw.size(), draw.size(least=1)
    m, clouds = n if self_query else draw.size(), draw.size()
    method = draw.pick("auto", "tree", "brute")
    draw.afford(*batch, m, k, 8)
    draw.afford(*batch, m, dims, min(n, 16) if method == "tree" and dims <= 3 else n)
    inputs = {
        "points": draw.values((*batch, n, dims), dtype),
        "queries": draw.values((0,) if self_query else (*batch, m, dims), dtype),
        "radius": np.array(draw.pick(np.inf, np.inf, 0, 1e-40, _magnitude(draw, dtype)), dtype),
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
        "query_row_splits": draw.row_splits(clouds, m) if packed and not self_query else UNREAD,
    }
    return inputs, {"k": k, "self_query": self_query, "packed": packed, "method": method}


def knn_grad(draw):
    dtype = draw.pick(*POSITION_TYPES)
    batch, dims, (n, m, k) = draw.batch(), draw.dims(), draw.sizes(3)
    draw.afford(*batch, m, k, dims)
    inputs = {
        "points": draw.values((*batch, n, dims), dtype),
        "queries": draw.values((*batch, m, dims), dtype),
        "neighbors": draw.indices((*batch, m, k), n),
        "distances": draw.values((*batch, m, k), dtype),
        "distances_grad": draw.values((*batch, m, k), dtype),
    }
    return inputs | _inverse(draw, inputs["neighbors"], n, by_slot=True), {}


def knn_bruteforce(draw):
    (batch, n), dims, k = draw.sizes(2), draw.dims(), draw.size(least=1)
    draw.afford(batch, n, n * dims + 8 * k)
    position = draw.values((batch, dims, n), draw.pick(*POSITION_TYPES))
    return {"position": position}, {"K": k, "return_timings": draw.chance(0.5)}


def _convolution(draw, operands, transpose=False, ragged=False):
    dtype, position_type = draw.pick(*FEATURE_TYPES), draw.pick(*POSITION_TYPES)
    batch, dims, (n, m, cin, cout) = draw.batch(), draw.dims(), draw.sizes(4)
    draw.afford(math.prod(batch) * (n if transpose else m) + 8, dims, cin + 1, cout + 1)
    inputs = _lists(draw, batch, m, n, ragged)
    draw.afford(*inputs["neighbors"].shape, dims, cin + 1)
    inputs["positions"] = draw.values((*batch, n, dims), position_type)
    inputs["query_positions"] = draw.values((*batch, m, dims), position_type)
    shapes = {
        "features": (*batch, m if transpose else n, cin),
        "theta": (dims, cin, cout),
        "bias": (cin, cout),
        "output_grad": (*batch, m, cout),
    }
    return inputs | {name: draw.values(shapes[name], dtype) for name in ("features", *operands)}


def flex_conv(draw, transpose=False):
    inputs = _convolution(draw, ["theta", "bias"], transpose)
    del inputs["neighbor_splits"]
    if transpose:
        inputs |= _inverse(draw, inputs["neighbors"], inputs["positions"].shape[-2])
    return inputs, {"normalize": draw.chance(0.5)}


def flex_conv_weight_grad(draw):
    inputs = _convolution(draw, ["output_grad"])
    del inputs["neighbor_splits"]
    return inputs, {}


def flex_conv_offset_grad(draw):
    ragged = draw.chance(0.5)
    return _convolution(draw, ["theta", "output_grad"], ragged=ragged), {"ragged": ragged}


def flex_pool_winners(draw):
    ragged, batch, (n, m, channels) = draw.chance(0.4), draw.batch(), draw.sizes(3)
    inputs = _lists(draw, batch, m, n, ragged)
    draw.afford(*batch, m, channels + 1, 4)
    draw.afford(*inputs["neighbors"].shape, channels)
    inputs["features"] = draw.values((*batch, n, channels), draw.pick(*FEATURE_TYPES))
    return inputs, {"ragged": ragged}


def flex_pool(draw):
    inputs, attributes = flex_pool_winners(draw)
    return inputs, attributes | {"reduction": draw.pick("max", "mean", "sum")}


def flex_pool_max_grad(draw):
    batch, (n, m, k, channels) = draw.batch(), draw.sizes(4)
    draw.afford(*batch, m * k + 4 * n, channels)
    inputs = {
        "output_grad": draw.values((*batch, m, channels), draw.pick(*FEATURE_TYPES)),
        "winners": draw.indices((*batch, m, channels), n),
    }
    return inputs | _inverse(draw, draw.indices((*batch, m, k), n), n), {}


def _weighted(draw, transpose):
    batch, (n, m, k, channels) = draw.batch(), draw.sizes(4)
    draw.afford(*batch, m * (k + 4) + 4 * n, channels)
    shape = (*batch, m if transpose else n, channels)
    return n, {
        "features": draw.values(shape, draw.pick(*FEATURE_TYPES)),
        "neighbors": draw.indices((*batch, m, k), n),
    }


def weighted_sum(draw, transpose=False):
    n, inputs = _weighted(draw, transpose)
    inputs["weights"] = draw.values(inputs["neighbors"].shape, draw.pick(*POSITION_TYPES))
    if transpose:
        inputs |= _inverse(draw, inputs["neighbors"], n, by_slot=True)
    return inputs, {}


def neighbor_dots(draw):
    _, inputs = _weighted(draw, transpose=False)
    features = inputs["features"]
    shape = (*inputs["neighbors"].shape[:-1], features.shape[-1])
    inputs["rows"] = draw.values(shape, features.dtype.type)
    return inputs, {"W": draw.pick("float32", "float64")}


def normals(draw):
    batch, (n, m, k) = draw.batch(), draw.sizes(3)
    draw.afford(*batch, m, 64)
    points = draw.values((*batch, n, 3), draw.pick(*POSITION_TYPES))
    return {"points": points, "neighbors": draw.indices((*batch, m, k), n)}, {}


def group(draw):
    dtype, batch, n = draw.pick(*ANY_TYPES), draw.batch(), draw.size()
    row, slots = draw.sizes(bool(batch) or draw.chance(0.7)), draw.sizes(draw.pick(1, 2))
    draw.afford(*batch, *slots, *row, 4)
    inputs = {
        "values": draw.values((*batch, n, *row), dtype),
        "indices": draw.indices((*batch, *slots), n),
        "fill_value": draw.values((), dtype),
    }
    return inputs, {}


def invert_neighbors(draw):
    form, batch, (n, m) = draw.pick("dense", "ragged", "slots"), draw.batch(), draw.sizes(2)
    draw.afford(*batch, n, 8)
    inputs = _lists(draw, batch, m, n, form == "ragged")
    if form == "slots" and draw.chance(0.3):
        inputs["neighbors"] = draw.indices((*batch, m), n)
    inputs["points"] = draw.values((*batch, n, draw.pick(0, 1)), draw.pick(*FEATURE_TYPES))
    return inputs, {"ragged": form == "ragged", "by_slot": form == "slots"}


def check_row_splits(draw):
    n, channels, clouds = draw.sizes(3)
    values = draw.values((n, channels), draw.pick(*ANY_TYPES, np.complex128))
    return {"values": values, "row_splits": draw.row_splits(clouds, n)}, {}


def _sampler(draw, name, row, dtype):
    packed = draw.chance(0.5)
    batch, (n, clouds, count) = () if packed else draw.batch(), draw.sizes(3)
    if draw.scale == "large" and draw.chance(0.1):  # where samples are taken in sweeps
        n, clouds, count = draw.chosen(2**18 + n), 1, 2000 + count
    draw.afford(*batch, clouds if packed else 1, count, 8)
    if row and row[0] > 3:  # where a tree prunes little
        draw.afford(*batch, n, min(n, count), *row)
    counts = np.array(count)
    if packed and draw.chance(0.5):
        choices = [count, min(count, 1), 0]
        counts = draw.array((clouds,), np.int64, lambda: draw.rng.choice(choices, clouds))
    inputs = {
        name: draw.values((*batch, n, *row), dtype),
        "num_samples": counts,
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
    }
    return inputs, {"packed": packed}


def farthest_point_sample(draw):
    return _sampler(draw, "points", [draw.dims()], draw.pick(*POSITION_TYPES))


def highest_scores(draw):
    return _sampler(draw, "scores", [], np.float64)


def voxelize(draw):
    dtype, (n, clouds) = draw.pick(*POSITION_TYPES), draw.sizes(2)
    inputs = {
        "points": draw.values((n, draw.dims()), dtype),
        "voxel_size": _magnitude(draw, dtype),
        "row_splits": draw.row_splits(clouds, n),
    }
    return inputs, {}


def voxel_means(draw):
    n, channels, voxels = draw.sizes(3)
    draw.afford(voxels, channels + 1, 8)
    features = draw.values((n, channels), draw.pick(*FEATURE_TYPES))
    inputs = {"features": features, "voxels": draw.indices((n,), voxels)}
    return inputs | {"num_voxels": np.array(voxels)}, {}


def cumsum(draw):
    shape = draw.sizes(draw.pick(1, 1, 2, 2, 3, 5))
    attributes = {name: draw.chance(0.5) for name in ("exclusive", "reverse", "packed")}
    axis, clouds = draw.below(2 * len(shape)) - len(shape), draw.size()
    draw.afford(*shape[: axis % len(shape)], clouds)
    inputs = {
        "x": draw.values(shape, draw.pick(*FEATURE_TYPES, np.int32, np.int64)),
        "row_splits": draw.row_splits(clouds, shape[axis]) if attributes["packed"] else UNREAD,
    }
    return inputs, attributes | {"axis": axis}


def one_hot(draw):
    dtype, shape, depth = draw.pick(*ANY_TYPES), draw.sizes(draw.below(4)), draw.size(least=1)
    draw.afford(*shape, depth, 4)
    labels = draw.array(
        shape,
        draw.pick(np.int32, np.int64),
        lambda: draw.rng.integers(-2, min(depth, 2**62) + 2, shape),
    )
    inputs = {name: draw.values((), dtype) for name in ("on_value", "off_value")}
    inputs |= {"indices": labels, "depth": np.array(depth)}
    return inputs, {"axis": draw.below(2 * len(shape) + 2) - len(shape) - 1}


def permute(draw):
    shape = [1 if draw.chance(0.2) else draw.size() for _ in range(4)]
    x = draw.values(shape, draw.pick(*FEATURE_TYPES, np.int32, np.int8, np.uint8))
    return {"x": x}, {"layout": "OHWI", "output_layout": "".join(draw.rng.permutation([*"OHWI"]))}


def resize(draw, gradient=False):
    method, first = draw.pick("nearest", "bilinear", "bicubic"), draw.chance(0.4)
    dtype = draw.pick(*(ANY_TYPES if method == "nearest" and not gradient else FEATURE_TYPES))
    batch, channels = math.prod(draw.batch()), draw.size()
    before, after = ([draw.size(least=1) for _ in range(2)] for _ in range(2))
    draw.afford(batch or 1, channels or 1, *map(max, before, after), 4)
    by_scales = draw.chance(0.4)
    scales = [(new + draw.pick(0, 0.5, 0.99)) / old for old, new in zip(before, after, strict=True)]
    if by_scales:
        after = [math.floor(old * scale) for old, scale in zip(before, scales, strict=True)]
    if min(after) == 0 or max(after) >= 2**63:
        raise Redraw
    finite = odd_floats(np.float64)[np.isfinite(odd_floats(np.float64))]

    def number(usual):
        return draw.pick(usual, usual, draw.rng.normal(0, 3), draw.pick(*finite))

    def shape(lengths):
        return (batch, channels, *lengths) if first else (batch, *lengths, channels)

    inputs = {
        "size": np.array(after, np.int64 if max(after) >= 2**31 or draw.chance(0.5) else np.int32),
        "scales": np.array(scales),
        "offsets": np.array([number(0.0), number(0.0)]),
        "cubic_coeff": np.array(number(-0.75)),
    }
    if gradient:
        inputs["output_grad"] = draw.values(shape(after), dtype)
        inputs["images_shape"] = np.int64(shape(before))
    else:
        inputs["images"] = draw.values(shape(before), dtype)
    return inputs, {
        "by_scales": by_scales,
        "method": method,
        "coordinate_mode": draw.pick(
            *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
            *("align_corners", "asymmetric", "tf_half_pixel_for_nn"),
        ),
        "nearest_mode": draw.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "antialias": method != "nearest" and draw.chance(0.4),
        "exclude_outside": draw.chance(0.4),
        "data_format": "channels_first" if first else "channels_last",
    }


# By the name of the op's Python function.
RECIPES = {
    "flexops_check_row_splits": check_row_splits,
    "flexops_cumsum": cumsum,
    "flexops_farthest_point_sample": farthest_point_sample,
    "flexops_flex_conv": flex_conv,
    "flexops_flex_conv_offset_grad": flex_conv_offset_grad,
    "flexops_flex_conv_transpose": partial(flex_conv, transpose=True),
    "flexops_flex_conv_weight_grad": flex_conv_weight_grad,
    "flexops_flex_pool": flex_pool,
    "flexops_flex_pool_max_grad": flex_pool_max_grad,
    "flexops_flex_pool_winners": flex_pool_winners,
    "flexops_group": group,
    "flexops_highest_scores": highest_scores,
    "flexops_invert_neighbors": invert_neighbors,
    "flexops_knn": knn,
    "flexops_knn_grad": knn_grad,
    "flexops_neighbor_dots": neighbor_dots,
    "flexops_normals": normals,
    "flexops_one_hot": one_hot,
    "flexops_permute": permute,
    "flexops_resize": resize,
    "flexops_resize_grad": partial(resize, gradient=True),
    "flexops_voxel_means": voxel_means,
    "flexops_voxelize": voxelize,
    "flexops_weighted_sum": weighted_sum,
    "flexops_weighted_sum_transpose": partial(weighted_sum, transpose=True),
    "knn_bruteforce": knn_bruteforce,
}
