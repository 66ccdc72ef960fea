"""Reads labelled clouds, and cuts them into pieces to train and to validate on."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.models._survey import FARTHEST
from tf_flexops.ops.voxels import voxel_downsample
from tf_flexops.segmentation import tiles
from tf_flexops.segmentation.augmentation import Piece
from tf_flexops.segmentation.scans import NEVER_CLASSIFIED, USUAL_ATTRIBUTES, Input, Scan, listed
from tf_flexops.segmentation.targets import ClassMap, Renaming, Targets, check_codes, check_map

_PIECE_POINTS = 90_000
_SAMPLED_POINTS = 300_000  # for each validation, and to measure the attributes
_PATCH_POINTS = 256
_PATCHES_PER_HELD_OUT = 40
_MOST_CLASSES = 1000
# Beyond its margin, a piece keeps the lowest points only, for the estimate of the ground.
_FAR_CELL, _FAR_REACH = 3.0, 120.0  # in the model's cells


@dataclass(frozen=True)
class Labelled:
    """An input to train on, with settings that only it has.

    Attributes:
        input: a path or a `PointCloud`.
        map: renames its classes. `{1: (1, 3, 4, 5)}` lets class 1 stand for any of the four.
        units: as `--units`.
        weight: how often it is drawn, relative to another input of its size.
    """

    input: Input
    map: ClassMap | None = None
    units: str | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Source:
    scan: Scan
    codes: np.ndarray
    renaming: Renaming
    weight: float
    label: str

    def class_counts(self) -> dict[tuple[int, ...], int]:
        """The number of points that stand for each set of classes."""
        counts: dict[tuple[int, ...], int] = {}
        for code, count in zip(
            *np.unique(self.codes[self.codes >= 0], return_counts=True), strict=True
        ):
            codes = self.renaming.get(int(code), (int(code),))
            counts[codes] = counts.get(codes, 0) + int(count)
        return counts


def read_sources(
    inputs: Any, label: str, class_map: ClassMap | None, units: str | None
) -> list[Source]:
    sources = []
    for item in listed(inputs):
        item = item if isinstance(item, Labelled) else Labelled(item)
        if not 0 < item.weight < np.inf:
            raise ValueError(f"weight must be finite and above 0, got {item.weight}")
        renaming = check_map(class_map) | check_map(item.map)
        scan = Scan.read(item.input, item.units or units)
        codes = np.where(scan.flagged(learned=range(256)), -1, scan.codes(label))
        sources.append(Source(scan, codes, renaming, item.weight, label))
    return sources


def check_disjoint(training: Any, validation: Any) -> None:
    def identity(item: Any) -> Any:
        item = item.input if isinstance(item, Labelled) else item
        is_file = isinstance(item, str | os.PathLike) and os.path.exists(item)
        return os.stat(item)[1:3] if is_file else id(item)

    trained = set(map(identity, training))
    for item in validation:
        if identity(item) in trained:
            name = item if isinstance(item, str | os.PathLike) else "an input"
            raise ValueError(f"{name} is given for both training and validation")


def choose_classes(
    sources: Sequence[Source], wanted: Sequence[int] | None, label: str
) -> tuple[int, ...]:
    if not sources:
        raise ValueError("inputs must name at least one file or cloud, got none")
    present: set[int] = set()
    for source in sources:
        codes = set().union(*source.class_counts())
        present |= codes - {NEVER_CLASSIFIED} if source.scan.is_las and wanted is None else codes
    classes = check_codes("classes", present if wanted is None else wanted)
    names = ", ".join(str(source.scan.path) for source in sources)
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
    scans = [source.scan for source in sources if len(source.scan.cloud)]
    if wanted is None:
        # A field that never varies was not recorded, and other files should not need it.
        return [
            name
            for name in USUAL_ATTRIBUTES
            if name != label.lower()
            and all(scan.stored_name(name) for scan in scans)
            and any(np.any(scan.column(name) != scan.column(name)[0]) for scan in scans)
        ]
    names = list({name.lower(): name for name in listed(wanted)}.values())
    if label.lower() in map(str.lower, names):
        raise ValueError(f"{label!r} holds the labels, so it cannot be among --attributes")
    for name in names:
        lacking = [scan for scan in scans if not scan.stored_name(name)]
        if len(lacking) == len(scans):
            scans[0].column(name, "which --attributes names")
        for scan in lacking:
            warnings.warn(f"{scan.path} has no attribute {name!r}", stacklevel=1)
    return names


def whole_piece(
    source: Source, positions: np.ndarray, attributes: Sequence[str], targets: Targets
) -> Piece:
    """The points that take part, given the positions of all of them."""
    # A noise class that is renamed to a learned one is learned too.
    renamed = [old for old, new in source.renaming.items() if set(new) & set(targets.classes)]
    used = ~source.scan.flagged([*targets.classes, *renamed], source.label)
    used &= np.all(np.abs(positions) < FARTHEST, axis=1)
    labels = targets.labels(source.codes, source.renaming)
    if not np.any(labels[used] >= 0):
        raise ValueError(f"{source.scan.path} has no labels of the classes {list(targets.classes)}")
    return Piece(positions, source.scan.attributes(attributes, required=False), labels).of(used)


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


def sample_pieces(pieces: Sequence[Piece], rng: np.random.Generator) -> list[Piece]:
    shuffled = [pieces[index] for index in rng.permutation(len(pieces))]
    totals = np.cumsum([len(piece.labels) for piece in shuffled])
    return shuffled[: np.searchsorted(totals, _SAMPLED_POINTS) + 1]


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
