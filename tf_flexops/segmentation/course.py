"""Everything that one training run learns from and is checked on, with its untrained model."""

from collections.abc import Iterator, Sequence

import numpy as np

from tf_flexops.models import LidarLabeller, VoxelSegmenter
from tf_flexops.segmentation import dataset, tiles
from tf_flexops.segmentation.augmentation import DISTORTED, GENTLE, UNBENT, Piece, Variation
from tf_flexops.segmentation.cropping import POINTS_PER_CROP, Crop, Cropper, drawing
from tf_flexops.segmentation.dataset import Source
from tf_flexops.segmentation.density import spacing_of
from tf_flexops.segmentation.lessons import scene_source
from tf_flexops.segmentation.loss import label_counts, label_weights
from tf_flexops.segmentation.scans import usual_values
from tf_flexops.segmentation.scores import Confusion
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
        if not 0 <= generated < 1:
            raise ValueError(f"generated must be at least 0 and below 1, got {generated}")
        if not 0 <= distorted <= 1:
            raise ValueError(f"distorted must be from 0 to 1, got {distorted}")
        self._distorted = distorted
        self.rng, self.targets, self.is_fine_tuning = rng, Targets(classes), init is not None
        has_units = init is None or init.is_robust

        def whole(source: Source) -> Piece:
            positions = source.scan.in_metres() if has_units else source.scan.cloud.positions
            return dataset.whole_piece(source, positions, attributes, self.targets)

        wholes, checks = list(map(whole, training)), list(map(whole, validation or ()))
        self.spacings = [spacing_of(piece.positions) or 1.0 for piece in wholes]
        units = _shared_units(training) if has_units else None
        if init is None:
            suitable = _voxel_size(float(np.median(self.spacings)))
            segmenter = VoxelSegmenter(len(classes), suitable if voxel_size is None else voxel_size)
            cell_size = suitable / AIRBORNE_VOXEL
            self.model = LidarLabeller(classes, attributes, segmenter, cell_size, units, mark_noise)
        else:
            self.model = adapt(init, classes, attributes, units, mark_noise)

        cuts = list(map(self._cut, wholes))
        self.pieces = [piece for pieces in cuts for piece in pieces]
        self._piece_weights = [s.weight for s, cut in zip(training, cuts, strict=True) for _ in cut]
        sample = dataset.sample_pieces(self.pieces, rng)
        self._fit_scaling(sample, init)
        size = crop_points or min(POINTS_PER_CROP, max(len(p.labels) for p in self.pieces))
        self.cropper = Cropper(self.model, size, rng)
        self._draw_scene = None
        if generated:
            spacing = min(self.spacings)
            self._draw_scene = scene_source(self.cropper, sample, self.targets, spacing, rng)
        self.generated = generated if self._draw_scene else 0.0
        self.label_counts = label_counts(self.pieces, len(self.targets.allowed))
        self.label_weights = label_weights(self.label_counts, self.targets.allowed)
        if checks:
            self._held_out = dataset.sample_pieces([p for w in checks for p in self._cut(w)], rng)
        elif validation is not None:
            self._held_out = [dataset.hold_out(piece, rng) for piece in sample]

    def crops(self) -> Iterator[Crop]:
        draw = drawing(self.pieces, self._piece_weights, self.rng)
        real = self.cropper.stream(draw, self.label_weights, self._variation)
        if self._draw_scene is None:
            yield from real
            return
        scenes = self.cropper.stream(self._draw_scene, self.label_weights, lambda: UNBENT)
        owed = 0.0
        while True:
            is_scene, owed = divmod(owed + self.generated, 1)
            yield next(scenes if is_scene else real)

    def validate(self) -> float:
        """The mean IoU. Where a label allows several classes, any of them is right."""
        classes, allowed = np.array(self.model.classes), self.targets.allowed
        units, confusion = (
            np.repeat(self.model.units or (1, 1), [2, 1]),
            Confusion(self.model.classes),
        )
        for positions, attributes, labels in self._held_out:
            predicted = tiles.predictor_of(self.model)(positions / units, attributes).codes
            predicted, rows = predicted[labels >= 0], allowed[labels[labels >= 0]]
            is_right = np.any((predicted[:, np.newaxis] == classes) & (rows > 0), axis=1)
            confusion.add(np.where(is_right, predicted, classes[rows.argmax(1)]), predicted)
        return confusion.mean_iou

    def _variation(self) -> Variation:
        return DISTORTED if self.rng.random() < self._distorted else GENTLE

    def _cut(self, whole: Piece) -> list[Piece]:
        margin = tiles.margin_of(self.model) * (self.model.units or (1,))[0]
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


def _shared_units(sources: Sequence[Source]) -> tuple[float, float]:
    """A model takes positions as its training files hold them, if they agree; else metres."""
    first, *others = (source.scan.units for source in sources)
    if first.angular or first.mercator or any(str(units) != str(first) for units in others):
        return 1.0, 1.0
    return first.horizontal, first.vertical


def _voxel_size(spacing: float) -> float:
    """All airborne scans get one size. Others, such as rooms, get one that suits their points."""
    return 1.5 * spacing if spacing > _SPARSEST_AIRBORNE else min(AIRBORNE_VOXEL, 4 * spacing)
