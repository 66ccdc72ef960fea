"""Parts of the fuzzer's recipes that several ops share."""

import numpy as np

from tests.fuzz.draws import odd_floats

UNREAD = np.int64([])


def drawn_lists(draw, batch, rows, sources, ragged):
    if ragged:
        neighbors, splits = draw.ragged(batch, rows, sources)
    else:
        neighbors, splits = draw.indices((*batch, rows, draw.size()), sources), UNREAD
    return {"neighbors": neighbors, "neighbor_splits": splits}


def drawn_inverse(draw, neighbors, sources, by_slot=False, ragged_splits=None):
    """Given `ragged_splits`, the neighbours are ragged lists."""
    if ragged_splits is None:
        inverse, splits = draw.inverse(neighbors, sources, by_slot)
    else:
        inverse, splits = draw.ragged_inverse(neighbors, ragged_splits, sources, by_slot)
    return {"inverse": inverse, "inverse_splits": splits}


def drawn_magnitude(draw, dtype):
    """A number above 0."""
    odd = odd_floats(dtype)
    usual = draw.chance(0.7)
    return np.array(draw.rng.exponential() if usual else draw.pick(*odd[odd > 1e-37]), dtype)
