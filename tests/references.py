"""Naive NumPy versions of the ops, for one cloud."""

import numpy as np


def is_real(points):
    return np.isfinite(points).all(axis=-1)


def knn(points, k, queries=None, radius=np.inf):
    self_query = queries is None
    queries = points if self_query else queries
    indices = np.full((len(queries), k), -1, np.int32)
    distances = np.full((len(queries), k), np.inf, points.dtype)
    real = np.flatnonzero(is_real(points))
    for m in np.flatnonzero(is_real(queries)):
        squared = np.zeros(len(real), points.dtype)
        with np.errstate(over="ignore", under="ignore"):
            for axis in range(points.shape[1]):
                squared += (points[real, axis] - queries[m, axis]) ** 2
        order = np.lexsort((real, (real != m) & self_query, squared))[:k]
        order = order[np.sqrt(squared[order]) <= points.dtype.type(radius)]
        indices[m, : len(order)] = real[order]
        distances[m, : len(order)] = np.sqrt(squared[order])
    return indices, distances


def flex_conv(
    features, positions, neighbors, theta, bias, query_positions=None, normalize=False, *,
    transpose=False,
):  # fmt: skip
    queries = positions if query_positions is None else query_positions
    features, theta, bias = (x.astype(np.float64) for x in (features, theta, bias))
    out = np.zeros((len(positions if transpose else queries), bias.shape[1]))
    counts = np.zeros((len(out), 1))
    for m, row in enumerate(neighbors):
        for j in row:
            if j >= 0 and is_real(positions[j]) and is_real(queries[m]):
                weights = bias + np.tensordot(positions[j] - queries[m], theta, 1)
                source, target = (m, j) if transpose else (j, m)
                out[target] += features[source] @ weights
                counts[target] += 1
    return out / np.maximum(counts, 1) if normalize else out


def flex_conv_transpose(*args, **kwargs):
    return flex_conv(*args, **kwargs, transpose=True)


def flex_pool(features, neighbors, reduction):
    out = np.zeros((len(neighbors), features.shape[1]))
    for m, row in enumerate(neighbors):
        if (row >= 0).any():
            out[m] = getattr(np, reduction)(features[row[row >= 0]].astype(np.float64), axis=0)
    return out


def flex_pool_grad(features, neighbors, reduction, output_grad):
    grad = np.zeros(features.shape)
    channels = np.arange(features.shape[1])
    for row, upstream in zip(neighbors, output_grad.astype(np.float64), strict=True):
        row = row[row >= 0]
        if len(row) and reduction == "max":
            grad[row[features[row].astype(np.float64).argmax(axis=0)], channels] += upstream
        elif len(row):
            np.add.at(grad, row, upstream / (len(row) if reduction == "mean" else 1))
    return grad


def group(values, indices, fill_value=0):
    padding = np.full((1, *values.shape[1:]), fill_value, values.dtype)
    return np.concatenate([values, padding])[indices]
