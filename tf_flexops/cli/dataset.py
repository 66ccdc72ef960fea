"""Turns labelled files into an untrained model, and pieces to train and to validate it on."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_flexops.cli import tiles
from tf_flexops.cli.crops import Piece
from tf_flexops.cli.scans import NEVER_CLASSIFIED, USUAL_ATTRIBUTES, Scan, class_indices
from tf_flexops.models import FlexSegmenter, LidarLabeller
from tf_flexops.ops.search import knn

_NEIGHBORS = 16
_PIECE_POINTS = 150_000
_SAMPLED_POINTS = 300_000  # for each validation, and to measure spacing and scaling
_PATCH_POINTS = 256
_PATCHES_PER_HELD_OUT = 20
_MOST_CLASSES = 1000


@dataclass
class Dataset:
    model: LidarLabeller
    training: list[Piece]
    validation: list[Piece]


def prepare(
    training_files: Sequence[Path],
    validation_files: Sequence[Path],
    classes: Sequence[int] | None,
    attributes: Sequence[str] | None,
    label: str,
    rng: np.random.Generator,
) -> Dataset:
    """Without `validation_files`, patches of the training files are held out."""
    training, validation = ([*map(Scan.read, f)] for f in (training_files, validation_files))
    classes = _classes(training, classes, label)
    attributes = _usual_attributes(training) if attributes is None else attributes
    if label.lower() in map(str.lower, attributes):
        raise ValueError(f"{label!r} holds the labels, so it cannot be among --attributes")
    scans = [_whole(scan, classes, attributes, label) for scan in (*training, *validation)]
    scale = _length_scale(_sample(_cut(scans[: len(training)], 0), rng))
    segmenter = FlexSegmenter(len(classes), k=_NEIGHBORS, length_scale=scale)
    model = LidarLabeller(classes, attributes, segmenter, cell_size=scale)

    pieces = _cut(scans[: len(training)], tiles.margin_of(model))
    sample = _sample(pieces, rng)
    _fit_scaling(model, sample)
    if validation:
        held_out = _sample(_cut(scans[len(training) :], tiles.margin_of(model)), rng)
    else:
        held_out = [_hold_out(piece, rng) for piece in sample]
    return Dataset(model, pieces, held_out)


def _classes(scans: Sequence[Scan], wanted: Sequence[int] | None, label: str) -> Sequence[int]:
    present: set[int] = set()
    for scan in scans:
        codes = set(np.unique(scan.codes(label)).tolist()) - {-1}
        present |= codes - {NEVER_CLASSIFIED} if scan.is_las and wanted is None else codes
    classes = sorted(present) if wanted is None else wanted
    names = ", ".join(str(scan.path) for scan in scans)
    if not present:
        raise ValueError(f"there are no labels in {names}: no point is classified")
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"{label!r} has {len(classes):,} different codes; choose with --classes")
    if len(present & set(classes)) < 2:
        among = "" if wanted is None else f" among {list(wanted)}"
        raise ValueError(
            f"training needs labels of at least two classes{among}, but the codes in {names} are "
            f"{sorted(present)}"
        )
    if missing := [code for code in classes if code not in present]:
        warnings.warn(f"no training point has the class {str(missing)[1:-1]}", stacklevel=1)
    return classes


def _usual_attributes(scans: Sequence[Scan]) -> list[str]:
    """A field that never varies was not recorded, and other files should not need it."""

    def is_useful(name: str) -> bool:
        if not all(scan.stored_name(name) for scan in scans):
            return False
        columns = [scan.column(name) for scan in scans if len(scan.cloud)]
        return any(np.any(column != column[0]) for column in columns)

    return list(filter(is_useful, USUAL_ATTRIBUTES))


def _whole(scan: Scan, classes: Sequence[int], attributes: Sequence[str], label: str) -> Piece:
    labels = class_indices(scan.codes(label), classes)
    if not np.any(labels >= 0):
        raise ValueError(f"{scan.path} has no labels of the classes {list(classes)}")
    return Piece(scan.cloud.positions, scan.attributes(attributes), labels)


def _cut(scans: Sequence[Piece], margin: float) -> list[Piece]:
    """Points in a margin give context and have no label, so that each label is in one piece."""
    pieces = []
    for scan in scans:
        for rows, size in tiles.cut(scan.positions, _PIECE_POINTS, margin):
            if np.any(scan.labels[rows[:size]] >= 0):
                pieces.append(Piece(*(values[rows] for values in scan)))
                pieces[-1].labels[size:] = -1
    return pieces


def _sample(pieces: Sequence[Piece], rng: np.random.Generator) -> list[Piece]:
    shuffled = [pieces[index] for index in rng.permutation(len(pieces))]
    totals = np.cumsum([len(piece.labels) for piece in shuffled])
    return shuffled[: np.searchsorted(totals, _SAMPLED_POINTS) + 1]


def _length_scale(pieces: Sequence[Piece]) -> float:
    farthest = np.concatenate([knn(p.positions, _NEIGHBORS).distances[:, -1] for p in pieces])
    usable = farthest[np.isfinite(farthest) & (farthest > 0)]
    return float(np.median(usable)) if len(usable) else 1.0


def _fit_scaling(model: LidarLabeller, pieces: Sequence[Piece]) -> None:
    def features(piece: Piece) -> tf.Tensor:
        positions = tf.constant(piece.positions)
        return model.measure(positions, piece.attributes, model.survey(positions))

    values = np.ma.masked_invalid(np.concatenate(list(map(features, pieces)), dtype=np.float64))
    deviation = values.std(axis=0).filled(0)
    model.mean.assign(values.mean(axis=0).filled(0))
    model.deviation.assign(np.where(deviation > 0, deviation, 1))


def _hold_out(piece: Piece, rng: np.random.Generator) -> Piece:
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
