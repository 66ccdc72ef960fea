"""Compares predicted classes with the true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Confusion:
    """Counts points by true class (rows) and predicted class (columns)."""

    def __init__(self, classes: Sequence[int]) -> None:
        self.classes = classes
        self.counts = np.zeros((len(classes), len(classes)), np.int64)
        self.left_out = 0

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Takes class indices. A true index of -1 leaves its point out."""
        scored = truth >= 0
        pairs = truth[scored].astype(np.int64) * len(self.classes) + predicted[scored]
        self.counts += np.bincount(pairs, minlength=self.counts.size).reshape(self.counts.shape)
        self.left_out += int(np.sum(~scored))

    @property
    def iou(self) -> dict[int, float | None]:
        """None for a class that is neither present nor predicted."""
        hits = np.diag(self.counts)
        unions = self.counts.sum(0) + self.counts.sum(1) - hits
        return {
            code: float(hit / union) if union else None
            for code, hit, union in zip(self.classes, hits, unions, strict=True)
        }

    @property
    def mean_iou(self) -> float:
        return float(np.mean([iou for iou in self.iou.values() if iou is not None]))

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.counts) / self.counts.sum())

    def as_dict(self) -> dict[str, Any]:
        return {
            "mean_iou": self.mean_iou,
            "accuracy": self.accuracy,
            "iou": self.iou,
            "classes": list(self.classes),
            "confusion": self.counts.tolist(),
            "scored_points": int(self.counts.sum()),
            "left_out_points": self.left_out,
        }

    def as_text(self, titles: Sequence[str]) -> str:
        left = max(map(len, [*titles, "true class"]))
        width = 2 + max(len(f"{number:,}") for number in (self.counts.max(), *self.classes))
        lines = [
            f"{'':{left}}{'':7}  predicted as",
            f"{'true class':{left}}{'IoU':>7}" + "".join(f"{c:>{width}}" for c in self.classes),
        ]
        for title, iou, row in zip(titles, self.iou.values(), self.counts, strict=True):
            score = "-" if iou is None else f"{iou:.3f}"
            lines.append(f"{title:{left}}{score:>7}" + "".join(f"{n:>{width},}" for n in row))
        return "\n".join(
            [
                *lines,
                f"\nMean IoU {self.mean_iou:.3f} and accuracy {self.accuracy:.3f} on "
                f"{self.counts.sum():,} points. Left out, with no class that the model knows: "
                f"{self.left_out:,}.",
            ]
        )
