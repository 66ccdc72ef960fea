"""Compares predicted classes with the true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_flexops.segmentation.scans import class_indices


class Confusion:
    """Counts points by true class (rows) and predicted class (columns).

    A last column holds the points that were given none of the classes, since they seemed noise.
    """

    def __init__(self, classes: Sequence[int]) -> None:
        self.classes = classes
        self.counts = np.zeros((len(classes), len(classes) + 1), np.int64)
        self.left_out = 0

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Takes class codes. A point whose true class is not among the classes is left out."""
        rows, columns = (class_indices(codes, self.classes) for codes in (truth, predicted))
        scored, width = rows >= 0, self.counts.shape[1]
        pairs = rows[scored].astype(np.int64) * width + columns[scored] % width
        self.counts += np.bincount(pairs, minlength=self.counts.size).reshape(self.counts.shape)
        self.left_out += int(np.sum(~scored))

    def merge(self, other: "Confusion") -> None:
        self.counts += other.counts
        self.left_out += other.left_out

    def _share_of_hits(self, totals: np.ndarray) -> dict[str, float | None]:
        return {
            str(code): float(hits / total) if total else None
            for code, hits, total in zip(self.classes, np.diag(self.counts), totals, strict=True)
        }

    @property
    def iou(self) -> dict[str, float | None]:
        """None for a class that is neither present nor predicted."""
        unions = self.counts.sum(0)[:-1] + self.counts.sum(1) - np.diag(self.counts)
        return self._share_of_hits(unions)

    @property
    def mean_iou(self) -> float:
        return float(np.mean([iou for iou in self.iou.values() if iou is not None]))

    def as_dict(self) -> dict[str, Any]:
        return {
            "mean_iou": self.mean_iou,
            "accuracy": float(np.trace(self.counts) / self.counts.sum()),
            "iou": self.iou,
            "precision": self._share_of_hits(self.counts.sum(0)[:-1]),
            "recall": self._share_of_hits(self.counts.sum(1)),
            "classes": list(self.classes),
            "confusion": self.counts[:, :-1].tolist(),
            "called_noise": self.counts[:, -1].tolist(),
            "scored_points": int(self.counts.sum()),
            "left_out_points": self.left_out,
        }
