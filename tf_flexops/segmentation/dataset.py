"""Chooses what to learn from labelled clouds, and cuts them into pieces to learn it on."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.ops.voxels import voxel_downsample
from tf_flexops.segmentation import tiles
from tf_flexops.segmentation.augmentation import Piece
from tf_flexops.segmentation.inputs import summary_of
from tf_flexops.segmentation.scans import NEVER_CLASSIFIED, USUAL_ATTRIBUTES, listed
from tf_flexops.segmentation.shelf import Shelf
from tf_flexops.segmentation.sources import Labelled, Reader, Source
from tf_flexops.segmentation.targets import check_codes

_PIECE_POINTS = 90_000
_SAMPLED_POINTS = 300_000  # for each validation, and to measure the attributes
_PATCH_POINTS = 256
_PATCHES_PER_HELD_OUT = 40
_MOST_CLASSES = 1000
# Beyond its margin, a piece keeps the lowest points only, for the estimate of the ground.
_FAR_CELL, _FAR_REACH = 3.0, 120.0  # in the model's cells


class Material(NamedTuple):
    """The inputs that can be used, what to learn from them, and what is wrong with the others."""

    training: list[Source]
    validation: list[Source]
    classes: tuple[int, ...]
    attributes: list[str]
    failures: list[str]


def gather(
    reader: Reader,
    training: Sequence[Labelled],
    validation: Sequence[Labelled],
    classes: Sequence[int] | None,
    attributes: Sequence[str] | None,
) -> Material:
    """Raises a `ValueError` if too little is left without the bad inputs."""
    if not training:
        raise ValueError("inputs must name at least one file or cloud, got none")
    if classes is not None:
        check_codes("classes", classes)
    if attributes is not None and reader.label.lower() in map(str.lower, listed(attributes)):
        raise ValueError(f"{reader.label!r} holds the labels, so it cannot be among --attributes")
    sources, failures = reader.read(training)
    if not sources:
        raise ValueError(summary_of(failures))
    try:
        chosen = choose_classes(sources, classes, reader.label)
    except ValueError as error:
        if failures:
            raise ValueError(f"{error}. Left out: {summary_of(failures)}") from error
        raise
    sources = _with_labels(sources, chosen, failures)
    checks, failed_checks = reader.read(validation)
    checks = _with_labels(checks, chosen, failed_checks) if validation else []
    names = choose_attributes(sources, attributes, reader.label)
    return Material(sources, checks, chosen, names, failures + failed_checks)


def _with_labels(
    sources: Sequence[Source], classes: Sequence[int], failures: list[str]
) -> list[Source]:
    """Adds the other sources to `failures`."""
    kept = []
    for source in sources:
        if source.usable_codes.isdisjoint(classes):
            failures.append(f"{source.name} has no labels of the classes {list(classes)}")
        else:
            kept.append(source)
    if not kept:
        raise ValueError(summary_of(failures))
    return kept


def choose_classes(
    sources: Sequence[Source], wanted: Sequence[int] | None, label: str
) -> tuple[int, ...]:
    present: set[int] = set()
    for source in sources:
        present |= source.codes - (
            {NEVER_CLASSIFIED} if source.is_las and wanted is None else set()
        )
    classes = check_codes("classes", present if wanted is None else wanted)
    names = summary_of([source.name for source in sources], ", ")
    if not present:
        raise ValueError(f"there are no labels in {names}: no point is classified")
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"{label!r} has {len(classes):,} different codes; choose with --classes")
    if len(present & set(classes)) < 2:
        among = "" if wanted is None else f" among {list(classes)}"
        raise ValueError(
            f"training needs labels of at least two classes{among}, but the codes in {names} are "
            f"{sorted(present)}"
        )
    if missing := [code for code in classes if code not in present]:
        warnings.warn(f"no training point has the class {str(missing)[1:-1]}", stacklevel=1)
    return classes


def choose_attributes(
    sources: Sequence[Source], wanted: Sequence[str] | None, label: str
) -> list[str]:
    if wanted is None:
        # A field that never varies was not recorded, and other files should not need it.
        return [
            name
            for name in USUAL_ATTRIBUTES
            if name != label.lower()
            and all(name in source.varies for source in sources)
            and any(source.varies[name] for source in sources)
        ]
    names = list({name.lower(): name for name in listed(wanted)}.values())
    for name in names:
        lacking = [source.name for source in sources if name.lower() not in source.varies]
        if len(lacking) == len(sources):
            raise ValueError(
                f"{lacking[0]} has no attribute {name!r}, which --attributes names; it has "
                f"{', '.join(sources[0].fields)}"
            )
        if lacking:
            verb = "has" if len(lacking) == 1 else "have"
            warnings.warn(f"{summary_of(lacking, ', ')} {verb} no attribute {name!r}", stacklevel=1)
    return names


def cut_pieces(whole: Piece, margin: float, cell_size: float) -> list[Piece]:
    """Points around a piece give context and have no label, so that each label is in one piece."""
    plan, z = whole.positions[:, :2], whole.positions[:, 2]
    cells = voxel_downsample(plan, _FAR_CELL * cell_size)
    lowest = tf.math.unsorted_segment_min(z, cells.inverse, cells.row_splits[-1]).numpy()
    lows = np.flatnonzero(z == lowest[cells.inverse.numpy()])
    pieces = []
    for rows, size in tiles.cut(whole.positions, _PIECE_POINTS, margin):
        if np.any(whole.labels[rows[:size]] >= 0):
            own, reach = plan[rows[:size]], _FAR_REACH * cell_size
            near = np.all((plan[lows] > own.min(0) - reach) & (plan[lows] < own.max(0) + reach), 1)
            pieces.append(whole.of(np.concatenate([rows, np.setdiff1d(lows[near], rows)])))
            pieces[-1].labels[size:] = -1
    return pieces


class Pieces:
    """Pieces on disk, of which only a sample is ever in memory."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._shelf = Shelf()
        self._sampled: dict[int, Piece] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Piece:
        return self._sampled.get(index) or Piece(*self._shelf.get(index))

    def add(self, piece: Piece) -> None:
        self._shelf.put(piece)
        self.sizes.append(len(piece.labels))

    def sample(self, rng: np.random.Generator) -> list[Piece]:
        """These stay in memory, so a change to one holds for all who draw it."""
        order = rng.permutation(len(self))
        totals = np.cumsum(np.array(self.sizes)[order])
        chosen = order[: np.searchsorted(totals, _SAMPLED_POINTS) + 1].tolist()
        self._sampled = {index: self[index] for index in chosen}
        return list(self._sampled.values())


def hold_out(piece: Piece, rng: np.random.Generator) -> Piece:
    """Moves the labels of some patches from `piece` to the copy that it returns."""
    labelled = np.flatnonzero(piece.labels >= 0)
    size = np.clip(len(labelled) // _PATCHES_PER_HELD_OUT, 1, _PATCH_POINTS)
    patches = [labelled[rows[:n]] for rows, n in tiles.cut(piece.positions[labelled], size, -1)]
    chosen = rng.permutation(len(patches))[::_PATCHES_PER_HELD_OUT]
    rows = np.concatenate([patches[index] for index in chosen])
    labels = np.full_like(piece.labels, -1)
    labels[rows] = piece.labels[rows]
    if len(rows) < len(labelled):
        piece.labels[rows] = -1
    return piece._replace(labels=labels)
