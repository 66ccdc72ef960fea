"""Naive versions of the sampling and geometry ops, for one cloud."""

import numpy as np

from tests import references


def farthest_point_sample(points, count):
    distances = np.where(references.is_real(points), np.inf, -1).astype(points.dtype)
    chosen = []
    while len(chosen) < count and distances.max(initial=-1) >= 0:
        chosen.append(distances.argmax())
        squared = np.zeros_like(distances)
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in points.T:
                squared += (axis - axis[chosen[-1]]) ** 2
        distances = np.fmin(distances, squared)
        distances[chosen[-1]] = -1
    return np.int32(chosen + [-1] * (count - len(chosen)))


def voxel_of_each_point(points, size):
    with np.errstate(over="ignore", invalid="ignore"):
        cells = np.floor(points / points.dtype.type(size))
    numbers = {}
    pairs = zip(map(tuple, cells.tolist()), references.is_real(points), strict=True)
    return np.int32(
        [numbers.setdefault(cell, len(numbers)) if real else -1 for cell, real in pairs]
    )


def voxel_means(values, inverse):
    means = [values[inverse == v].astype(float).mean(0) for v in range(inverse.max(initial=-1) + 1)]
    return np.reshape(means, (len(means), values.shape[1]))


def knn_interpolate(features, positions, queries, k):
    output = np.zeros((len(queries), features.shape[1]))
    for row, indices, distances in zip(output, *references.knn(positions, k, queries), strict=True):
        near, distances = features[indices[indices >= 0]].astype(float), distances[indices >= 0]
        if len(near) and distances[0] == 0:
            row[:] = near[0]
        elif len(near):
            weights = distances.astype(float) ** -2
            row[:] = weights @ near / weights.sum()
    return output


def chamfer_distance(a, b):
    a, b = (cloud[references.is_real(cloud)].astype(float) for cloud in (a, b))
    squares = ((a[:, None] - b) ** 2).sum(-1)
    return np.array(squares.min(0).mean() + squares.min(1).mean() if squares.size else 0.0)


def normals(points, k):
    output = np.zeros(points.shape)
    for row, indices in zip(output, references.knn(points, k)[0], strict=True):
        near = points[indices[indices >= 0]].astype(float)
        if len(near) >= 3:
            vector = np.linalg.eigh(np.cov(near.T))[1][:, 0]
            row[:] = vector * np.sign(vector[2])
    return output


def awkward_cloud(rng, n, dims=3, dtype="float32"):
    """Small whole numbers, so there are ties and duplicates, and points that are not finite."""
    points = rng.integers(-4, 5, (n, dims)).astype(dtype)
    holes = np.arange(0, n, 7)
    points[holes, holes % dims] = np.resize([np.nan, np.inf, -np.inf], len(holes))
    return points
