"""Carries a model's weights over to other classes and attributes."""

from collections.abc import Sequence

import numpy as np

from tf_flexops.models import LidarLabeller


def adapt(
    model: LidarLabeller,
    classes: Sequence[int],
    attributes: Sequence[str],
    units: Sequence[float] | None,
    mark_noise: bool,
) -> LidarLabeller:
    """A copy in which a new attribute starts with no effect, and a new class at random."""
    old = model.segmenter
    new = type(old).from_config(old.get_config() | {"num_classes": len(classes)})
    result = LidarLabeller(classes, attributes, new, model.cell_size, units, mark_noise)
    if model.is_robust:
        entries = [(old.descents[0].entry.kernel, 0), (old.own.kernel, 1)]
    else:
        entries = [(old.encoder.stem.kernel, 0)]
    first_rows = {id(kernel): first for kernel, first in entries}
    for source, target in zip(old.weights, new.weights, strict=True):
        values = source.numpy()
        if id(source) in first_rows:
            own, rows = np.split(values, [first_rows[id(source)]])
            start = np.zeros((len(result.feature_names), values.shape[1]), values.dtype)
            values = np.vstack(
                [own, _by_name(rows, model.feature_names, start, result.feature_names)]
            )
        elif source is old.logits.kernel or source is old.logits.bias:
            values = _by_name(values.T, model.classes, target.numpy().T, classes).T
        target.assign(values)
    for source, target in ((model.mean, result.mean), (model.deviation, result.deviation)):
        target.assign(_by_name(source.numpy(), _scaled(model), target.numpy(), _scaled(result)))
    return result


def _scaled(model: LidarLabeller) -> list[str]:
    return [name.lower() for name in model.attributes] if model.is_robust else model.feature_names


def _by_name(old: np.ndarray, old_names: Sequence, new: np.ndarray, names: Sequence) -> np.ndarray:
    for row, name in enumerate(names):
        if name in old_names:
            new[row] = old[old_names.index(name)]
    return new
