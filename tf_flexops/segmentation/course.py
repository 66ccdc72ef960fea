"""Everything that one training run learns from and is checked on, with its untrained model."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_flexops.models import LidarLabeller, VoxelSegmenter
from tf_flexops.segmentation import dataset, tiles
from tf_flexops.segmentation.augmentation import DISTORTED, GENTLE, UNBENT, Piece
from tf_flexops.segmentation.cropping import POINTS_PER_CROP, Cropper, View
from tf_flexops.segmentation.density import spacing_of
from tf_flexops.segmentation.labelling import label_points
from tf_flexops.segmentation.lessons import scene_source
from tf_flexops.segmentation.loss import label_weights
from tf_flexops.segmentation.scans import usual_values
from tf_flexops.segmentation.scores import Confusion
from tf_flexops.segmentation.sources import Source
from tf_flexops.segmentation.streams import Stream
from tf_flexops.segmentation.targets import Targets
from tf_flexops.segmentation.transfer import adapt

AIRBORNE_VOXEL = 0.3  # in metres; it goes with map cells of 1 m
DISTORTED_SHARE = 0.4
_SPARSEST_AIRBORNE = 4.0  # the spacing, in metres


class Course:
    """Without `validation`, patches of the training data are held out, unless that is None."""

    def __init__(
        self,
        training: Sequence[Source],
        validation: Sequence[Source] | None,
        classes: Sequence[int],
        attributes: Sequence[str],
        rng: np.random.Generator,
        *,
        init: LidarLabeller | None = None,
        voxel_size: float | None = None,
        generated: float = 0.0,
        distorted: float = DISTORTED_SHARE,
        mark_noise: bool = False,
        crop_points: int | None = None,
    ) -> None:
        check_shares(generated, distorted)
        self._distorted = distorted
        self._start: Any = copy.deepcopy(rng.bit_generator)
        self.rng, self.targets, self.is_fine_tuning = rng, Targets(classes), init is not None
        # The model's scale follows from all the inputs, and their pieces follow from the model.
        self.spacings = [
            spacing_of(source.whole(attributes, self.targets).positions) or 1.0
            for source in training
        ]
        units = _shared_units(training)
        if init is None:
            suitable = _voxel_size(float(np.median(self.spacings)))
            segmenter = VoxelSegmenter(len(classes), suitable if voxel_size is None else voxel_size)
            cell_size = suitable / AIRBORNE_VOXEL
            self.model = LidarLabeller(classes, attributes, segmenter, cell_size, units, mark_noise)
        else:
            self.model = adapt(init, classes, attributes, units, mark_noise)

        self.pieces, checks, weights = dataset.Pieces(), dataset.Pieces(), []
        counts: Counter[int] = Counter()
        for source in training:
            for piece in self._cut(source):
                self.pieces.add(piece)
                weights.append(source.weight)
                counts.update(dict(enumerate(np.bincount(piece.labels[piece.labels >= 0]))))
        self._chances = np.array(weights) / np.sum(weights)
        for source in validation or ():
            for piece in self._cut(source):
                checks.add(piece)
        sample = self.pieces.sample(rng)
        self._fit_scaling(sample, init)
        self.cropper = Cropper(
            self.model, crop_points or min(POINTS_PER_CROP, max(self.pieces.sizes))
        )
        self._draw_scene = None
        if generated:
            self._draw_scene = scene_source(self.cropper, sample, self.targets, min(self.spacings))
        self.generated = generated if self._draw_scene else 0.0
        self.label_counts = np.array([counts[label] for label in range(len(self.targets.allowed))])
        self.label_weights = label_weights(self.label_counts, self.targets.allowed)
        if validation:
            self._held_out = checks.sample(rng)
        elif validation is not None:
            self._held_out = [dataset.hold_out(piece, rng) for piece in sample]

    def crops(self, replica: int = 0) -> Stream:
        """Each replica of the network gets other crops, and the same wherever it runs."""
        rng = np.random.Generator(self._start.jumped(replica)) if replica else self.rng
        return Stream(self.cropper, self._real_view, self._scene_view, self.generated, rng)

    def _real_view(self, rng: np.random.Generator) -> View | None:
        piece = self.pieces[int(rng.choice(len(self.pieces), p=self._chances))]
        how = DISTORTED if rng.random() < self._distorted else GENTLE
        return self.cropper.view(piece, self.label_weights, how, rng)

    def _scene_view(self, rng: np.random.Generator) -> View | None:
        assert self._draw_scene is not None
        return self.cropper.view(self._draw_scene(rng), self.label_weights, UNBENT, rng)

    def validate(self) -> float:
        """The mean IoU. Where a label allows several classes, any of them is right."""
        classes, allowed = np.array(self.model.classes), self.targets.allowed
        confusion = Confusion(self.model.classes)
        for positions, attributes, labels in self._held_out:
            predicted = label_points(self.model, positions, attributes, tiles.TILE_POINTS).codes
            predicted, rows = predicted[labels >= 0], allowed[labels[labels >= 0]]
            is_right = np.any((predicted[:, np.newaxis] == classes) & (rows > 0), axis=1)
            confusion.add(np.where(is_right, predicted, classes[rows.argmax(1)]), predicted)
        return confusion.mean_iou

    def _cut(self, source: Source) -> list[Piece]:
        whole = source.whole(self.model.attributes, self.targets)
        margin = tiles.margin_in_metres(self.model)
        return dataset.cut_pieces(whole, margin / 2, self.model.cell_size)

    def _fit_scaling(self, sample: Sequence[Piece], init: LidarLabeller | None) -> None:
        """Measures each attribute, but keeps the scaling that `init` has learned with."""
        model = self.model
        values = np.concatenate([piece.attributes for piece in sample])
        mean, deviation = model.mean.numpy(), model.deviation.numpy()
        known = set(map(str.lower, init.attributes if init else ()))
        for index, name in enumerate(model.attributes, len(mean) - len(model.attributes)):
            column = usual_values(values[:, index - len(mean)])
            if name.lower() not in known and len(column):
                mean[index], deviation[index] = column.mean(), column.std() or 1
        model.mean.assign(mean)
        model.deviation.assign(deviation)


def check_shares(generated: float, distorted: float) -> None:
    if not 0 <= generated < 1:
        raise ValueError(f"generated must be at least 0 and below 1, got {generated}")
    if not 0 <= distorted <= 1:
        raise ValueError(f"distorted must be from 0 to 1, got {distorted}")


def _shared_units(sources: Sequence[Source]) -> tuple[float, float] | None:
    """A model takes positions as its training files hold them, if they agree; else metres."""
    first, *others = (source.units for source in sources)
    if first is None:
        return None
    if first.angular or first.mercator or any(str(units) != str(first) for units in others):
        return 1.0, 1.0
    return first.horizontal, first.vertical


def _voxel_size(spacing: float) -> float:
    """All airborne scans get one size. Others, such as rooms, get one that suits their points."""
    return 1.5 * spacing if spacing > _SPARSEST_AIRBORNE else min(AIRBORNE_VOXEL, 4 * spacing)
