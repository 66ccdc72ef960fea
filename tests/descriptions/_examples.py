"""Sizes and arrays for the descriptions' examples, cases and absurd requests."""

import numpy as np

from tests.descriptions._schema import Ragged
from tests.fuzz.draws import inverse_of
from tests.inputs import normal, random_lists

# All differ, so that a size tells which dimension it is.
B, N, M, K, D, CIN, COUT = 2, 6, 5, 4, 3, 7, 8


def floats(*shape):
    return normal(np.random.default_rng(shape), shape)


POINTS, QUERIES = floats(B, N, D), floats(B, M, D)
AT_POINTS, AT_QUERIES = floats(B, N, CIN), floats(B, M, CIN)
ROW_SPLITS, QUERY_ROW_SPLITS = np.int64([0, 2, N]), np.int64([0, 1, M])
NEIGHBORS = np.random.default_rng(0).integers(0, N, (B, M, K), np.int32)
DENSE_LISTS = {"neighbors": NEIGHBORS, "neighbor_splits": None}
RAGGED_LISTS = {
    "neighbors": NEIGHBORS.ravel(),
    "neighbor_splits": np.arange(M + 1) * K + np.arange(B)[:, None] * M * K,
}
ONE_CLOUD_OF_LISTS = {"neighbors": NEIGHBORS[0].ravel(), "neighbor_splits": np.arange(M + 1) * K}
INVERSE, INVERSE_BY_SLOT = (
    dict(zip(("inverse", "inverse_splits"), inverse_of(NEIGHBORS, N, by_slot), strict=True))
    for by_slot in (False, True)
)


def position_type(dtype):
    return "float64" if dtype == "float64" else "float32"


def three_clouds(n):
    """Row splits, with an empty cloud in the middle."""
    return np.int64([0, 2, 2, n])


def two_sets(rng, n, dtype, names, splits=(), batch=(), dims=3):
    """Clouds of n and of n - 2 points. They are packed if `splits` names their row splits."""
    inputs = {
        name: normal(rng, (*batch, size, dims), position_type(dtype))
        for name, size in zip(names, (n, n - 2), strict=False)
    }
    return inputs | dict(zip(splits, [three_clouds(n), np.int64([0, 1, 2, n - 2])], strict=False))


def ragged_lists(rng, rows, n):
    """Lists of 0 to 9 indices into n points. A third of the indices name point 0."""
    lengths = rng.permutation(np.resize([3, 0, 9, 1, 2], rows))
    indices = random_lists(rng, lengths.sum(), n)
    indices[::3] = 0
    return Ragged(indices, np.r_[0, np.cumsum(lengths)])


def with_ragged_clouds(make_inputs, names):
    """Changes a case's inputs, so that each of those in `names` is three ragged clouds."""

    def make(rng, n, dtype):
        inputs = make_inputs(rng, n, dtype)
        return inputs | {
            name: Ragged(inputs[name], three_clouds(len(inputs[name]))) for name in names.split()
        }

    return make


# The process that makes the absurd requests may use this many bytes.
CAP = 8 * 10**9
LARGEST = 2**31 - 1
POINT = np.zeros((1, 3), np.float32)
NO_ROOM_FOR_OUTPUT = (
    rf"an output of shape .* needs \d+ bytes, and this process is limited to {CAP} "
)
NO_ROOM_FOR_SCRATCH = rf"scratch space needs \d+ bytes beside .* limited to {CAP} "
UNADDRESSABLE = "too large to address"
