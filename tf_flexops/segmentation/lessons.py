"""Fits generated scenes to a model's classes and attributes, so that they can join its training."""

from collections.abc import Sequence

import numpy as np

from tf_flexops.models import _relief
from tf_flexops.models._sensor import RETURNS
from tf_flexops.segmentation._site import BUILDING, GROUND
from tf_flexops.segmentation.augmentation import Piece
from tf_flexops.segmentation.cropping import Cropper, Draw
from tf_flexops.segmentation.landforms import log_uniform
from tf_flexops.segmentation.scenes import generate_scene
from tf_flexops.segmentation.targets import Targets

_PULSES = 14_000
_SURROUNDINGS = (0, 200, 300, 500)  # in metres
_SPARSEST = 0.12  # pulses for each square metre
# A class's median height, in metres. Hilly ground bulges above the planes that estimate it.
_ON_THE_GROUND, _AT_MOST_FOR_GROUND, _AT_LEAST_FOR_BUILDINGS = 0.12, 1.0, 1.5


def scene_source(
    cropper: Cropper,
    pieces: Sequence[Piece],
    targets: Targets,
    spacing: float,
) -> Draw | None:
    """None unless the pieces are airborne scans, in which 2 is ground and 6, if any, buildings."""
    model, classes = cropper.model, set(targets.classes)
    if not (model.is_robust and model.cell_size == 1 and GROUND in classes):
        return None
    heights = np.concatenate([cropper.prepare(p)[1][:, _relief.GROUND_CHANNEL] for p in pieces])
    labels = np.concatenate([piece.labels for piece in pieces])

    def lies_below(code: int, metres: float) -> bool:
        own = heights[labels == targets.label([code])]
        return bool(
            code in classes and len(own) and np.median(own) < _relief.feature_of_height(metres)
        )

    if not lies_below(GROUND, _AT_MOST_FOR_GROUND) or lies_below(BUILDING, _AT_LEAST_FOR_BUILDINGS):
        return None
    # Scenes teach only ground, buildings and neither; the real data draws the finer lines.
    surfaces = {GROUND} | {code for code in classes if lies_below(code, _ON_THE_GROUND)}
    label_of = np.full(BUILDING + 1, targets.label(classes - {GROUND, BUILDING}), np.int32)
    label_of[GROUND] = targets.label(surfaces)
    if BUILDING in classes:
        label_of[BUILDING] = targets.label([BUILDING])
    densest = float(np.clip(4 / spacing**2, 1, 120))

    def draw(rng: np.random.Generator) -> Piece:
        density = log_uniform(rng, _SPARSEST, densest)
        size = np.sqrt(_PULSES / density)
        surroundings = rng.choice(_SURROUNDINGS)
        scene = generate_scene(rng, size=size, density=density, surroundings=surroundings)
        codes = scene.attributes["classification"]
        values = _borrow_attributes(codes, pieces[int(rng.integers(len(pieces)))], targets, rng)
        for column, name in zip(values.T, map(str.lower, model.attributes), strict=True):
            if name in RETURNS:
                column[:] = scene.attributes[name]
        scanned = np.abs(scene.positions[:, :2]).max(1) < size / 2
        return Piece(scene.positions, values, np.where(scanned, label_of[codes], -1))

    return draw


def _borrow_attributes(
    codes: np.ndarray, donor: Piece, targets: Targets, rng: np.random.Generator
) -> np.ndarray:
    """Those of real points of the same kind, or a network would tell scenes by their absence."""
    rows = rng.integers(len(donor.labels), size=len(codes))
    solid = [targets.label([code]) for code in (GROUND, BUILDING)]
    for wanted, offered in (
        (codes == GROUND, donor.labels == solid[0]),
        (codes == BUILDING, (donor.labels == solid[1]) & (donor.labels >= 0)),
        (~np.isin(codes, [GROUND, BUILDING]), ~np.isin(donor.labels, [-1, *solid])),
    ):
        if offered.any():
            rows[wanted] = rng.choice(np.flatnonzero(offered), wanted.sum())
    return donor.attributes[rows]
