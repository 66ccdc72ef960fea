"""Naive NumPy versions of the ops, for one cloud."""

import numpy as np

# For long sums, whose rounding would otherwise exceed that of the float64 kernels.
_WIDE = np.longdouble


def is_real(points):
    return np.isfinite(points).all(axis=-1)


def knn(points, k, queries=None, radius=np.inf):
    self_query = queries is None
    queries = points if self_query else queries
    indices = np.full((len(queries), k), -1, np.int32)
    distances = np.full((len(queries), k), np.inf, points.dtype)
    real = np.flatnonzero(is_real(points))
    candidates = points[real]
    for m in np.flatnonzero(is_real(queries)):
        with np.errstate(over="ignore", under="ignore"):
            # Unlike sum, cumsum adds in axis order.
            squared = np.cumsum((candidates - queries[m]) ** 2, axis=1)[:, -1]
        order = np.lexsort((real, (real != m) & self_query, squared))[:k]
        order = order[np.sqrt(squared[order]) <= points.dtype.type(radius)]
        indices[m, : len(order)] = real[order]
        distances[m, : len(order)] = np.sqrt(squared[order])
    return indices, distances


def knn_grad(points, queries, indices, distances, output_grad):
    grads = np.zeros(points.shape), np.zeros(queries.shape)
    for m, slot in np.argwhere((distances > 0) & np.isfinite(distances)):
        j = indices[m, slot]
        pull = (points[j] - queries[m]) / distances[m, slot] * output_grad[m, slot]
        grads[0][j] += pull
        grads[1][m] -= pull
    return grads


class _Terms:
    """One row for each (query m, neighbour j) that a convolution sums over."""

    def __init__(
        self, positions, neighbors, theta, bias, query_positions=None, normalize=False, *, transpose
    ):
        queries = positions if query_positions is None else query_positions
        m, slot = np.nonzero(neighbors >= 0)
        j = neighbors[m, slot]
        real = is_real(positions[j]) & is_real(queries[m])
        self.m, self.j = m[real], j[real]
        self.source, self.target = (self.m, self.j) if transpose else (self.j, self.m)
        self.offsets = (positions[self.j] - queries[self.m]).astype(np.float64)
        self.theta = theta.astype(np.float64)
        self.filters = bias.astype(np.float64) + np.tensordot(self.offsets, self.theta, 1)
        self.rows = len(positions if transpose else queries)
        self.divisors = np.bincount(self.target)[self.target, None] if normalize else 1


def _scatter(rows, indices, values):
    out = np.zeros((rows, *values.shape[1:]), _WIDE)
    np.add.at(out, indices, values.astype(np.float64).astype(_WIDE))
    return out.astype(np.float64)


def flex_conv(features, *, transpose=False, **arguments):
    terms = _Terms(**arguments, transpose=transpose)
    products = np.einsum("ti,tio->to", features[terms.source].astype(np.float64), terms.filters)
    return _scatter(terms.rows, terms.target, products / terms.divisors)


def flex_conv_grads(output_grad, features, *, transpose=False, **arguments):
    terms = _Terms(**arguments, transpose=transpose)
    upstream = output_grad[terms.target].astype(np.float64) / terms.divisors
    filter_grads = features[terms.source, :, None].astype(np.float64) * upstream[:, None, :]
    offset_grads = np.einsum("tio,dio->td", filter_grads, terms.theta)
    feature_grads = np.einsum("tio,to->ti", terms.filters, upstream)
    return {
        "features": _scatter(len(features), terms.source, feature_grads),
        "theta": np.tensordot(terms.offsets.T.astype(_WIDE), filter_grads, 1).astype(np.float64),
        "bias": filter_grads.sum(axis=0, dtype=_WIDE).astype(np.float64),
        "positions": _scatter(len(arguments["positions"]), terms.j, offset_grads),
        "query_positions": -_scatter(len(arguments["neighbors"]), terms.m, offset_grads),
    }


def flex_pool(features, neighbors, reduction):
    out = np.zeros((len(neighbors), features.shape[1]))
    features = features.astype(np.float64).astype(_WIDE)
    for m, row in enumerate(neighbors):
        if (row >= 0).any():
            out[m] = getattr(np, reduction)(features[row[row >= 0]], axis=0)
    return out


def flex_pool_grad(features, neighbors, reduction, output_grad):
    grad = np.zeros(features.shape, _WIDE)
    channels = np.arange(features.shape[1])
    for row, upstream in zip(neighbors, output_grad.astype(np.float64), strict=True):
        row = row[row >= 0]
        if len(row) and reduction == "max":
            grad[row[features[row].astype(np.float64).argmax(axis=0)], channels] += upstream
        elif len(row):
            np.add.at(grad, row, upstream / (len(row) if reduction == "mean" else 1))
    return grad.astype(np.float64)


def group(values, indices, fill_value=0):
    padding = np.full((1, *values.shape[1:]), fill_value, values.dtype)
    return np.concatenate([values, padding])[indices]


def group_grad(values, indices, output_grad):
    return _scatter(len(values), indices[indices >= 0], output_grad[indices >= 0])
