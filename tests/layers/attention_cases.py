"""What the attention layers must give. `test_attention.py` compares them with their formulas."""

import numpy as np


def attend_near_the_origin(layer, features, positions, queries=None, **lists):
    """The shift is exact, so it changes the result only if positions are narrowed."""
    origin = np.round(positions[0, 0] if len(positions.shape) == 3 else positions[0])
    clouds = [] if queries is None else [queries - origin]
    return layer.call([features, positions - origin, *lists.values(), *clouds])
