"""Draws a scan's classes, and their errors."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tf_flexops.models import LidarLabeller
from tf_flexops.ops.search import knn
from tf_flexops.segmentation.scans import Scan, class_indices, class_title

_LAS_COLORS = {
    1: "#9b6fd0",
    2: "#dccba6",
    3: "#e6e03c",
    4: "#86cf52",
    5: "#2c8c55",
    6: "#e0603f",
    7: "#00e5ff",
    9: "#3f8fd8",
    18: "#ff4fd8",
}
_OTHER_COLOR, _RIGHT_COLOR, _WRONG_COLOR = "#f0f0f0", "#707070", "#ff2030"
_STYLE: Any = ["dark_background", {"text.parse_math": False}]  # gaps read as shadows
_VIEWS = ((0, 90), (20, 45))  # (turn, elevation) in degrees: the map, then a slanted view
_PANEL_INCHES = 6.5
_MOST_POINTS = 500_000  # more would only hide each other


def _project(positions: np.ndarray, turn: float, elevation: float) -> np.ndarray:
    """Returns each point as (right, up, towards the viewer)."""
    x, y, z = positions.T
    turn, elevation = np.radians([turn, elevation])
    right, away = x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn)
    up = away * np.sin(elevation) + z * np.cos(elevation)
    return np.column_stack([right, up, z * np.sin(elevation) - away * np.cos(elevation)])


def _shading(projected: np.ndarray) -> np.ndarray:
    """Darkens points that lie behind those next to them in the picture, to bring out shapes."""
    around = knn(projected[:, :2], np.clip(len(projected), 1, 32)).indices.numpy()
    nearness = 50 * projected[:, 2]  # full shadow lies a fiftieth of the scene's width behind
    behind = np.clip(nearness[around] - nearness[:, None], 0, 1).mean(axis=1)
    return 1 - 0.6 * behind[:, None]


def _draw_points(axes: Axes, projected: np.ndarray, colors: np.ndarray) -> None:
    back_to_front = np.argsort(projected[:, 2])
    right, up, _ = projected[back_to_front].T
    area = min(40, 4.5 * (72 * _PANEL_INCHES) ** 2 / (len(projected) + 1))  # closes the gaps
    axes.scatter(right, up, s=area, c=colors[back_to_front], linewidths=0)
    axes.set_aspect("equal")
    axes.margins(0.01)
    axes.set_axis_off()


def _shown(scan: Scan, model: LidarLabeller) -> tuple[np.ndarray, np.ndarray]:
    """The rows to draw, and their positions in a unit box. Far outliers would shrink the rest."""
    positions = (
        scan.units.to_metres(scan.cloud.positions) if model.is_robust else scan.cloud.positions
    )
    rows = np.random.default_rng(0).permutation(np.flatnonzero(scan.real()))[:_MOST_POINTS]
    if not len(rows):
        return rows, positions[rows]
    low, high = np.quantile(positions[rows], [0.01, 0.99], axis=0, method="nearest")
    slack = (high - low).max()
    rows = rows[np.all((positions[rows] >= low - slack) & (positions[rows] <= high + slack), 1)]
    positions = positions[rows]
    return rows, (positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() or 1)


class _Palette:
    def __init__(self, classes: Sequence[int], is_asprs: bool) -> None:
        self.classes, self._has_others = classes, False
        self._titles = [class_title(code, is_asprs) for code in classes]
        colors: list[Any] = [
            (is_asprs and _LAS_COLORS.get(code)) or colormaps["tab20"]((2 * i + i // 10) % 20)
            for i, code in enumerate(classes)
        ]
        self._colors = np.array([to_rgb(color) for color in (*colors, _OTHER_COLOR)])

    def colors(self, codes: np.ndarray) -> np.ndarray:
        indices = class_indices(codes, self.classes)
        self._has_others |= bool(np.any(indices < 0))
        return self._colors[indices]

    def legend(self) -> list[Patch]:
        titles = self._titles + ["other"] * self._has_others
        return [Patch(color=c, label=text) for c, text in zip(self._colors, titles, strict=False)]


def _finish(figure: Figure, legend: list[Patch]) -> bytes:
    figure.legend(handles=legend, loc="outside lower center", ncols=7, frameon=False, fontsize=11)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    return png.getvalue()


@style.context(_STYLE)
def of_classes(scan: Scan, codes: np.ndarray, model: LidarLabeller, count: int) -> bytes:
    """A PNG of the classes, from above and from the side. `scan` is a sample of `count` points."""
    rows, positions = _shown(scan, model)
    further = [code for code in np.unique(codes[rows]).tolist() if code not in model.classes]
    palette = _Palette([*model.classes, *further], scan.is_las or model.mark_noise)
    figure = Figure(figsize=(2 * _PANEL_INCHES, 0.9 * _PANEL_INCHES + 1), layout="constrained")
    for axes, view in zip(figure.subplots(1, 2, width_ratios=[0.8, 1]), _VIEWS, strict=True):
        projected = _project(positions, *view)
        _draw_points(axes, projected, palette.colors(codes[rows]) * _shading(projected))
    figure.suptitle(f"{scan.path.name}: {count:,} points")
    return _finish(figure, palette.legend())


class Comparison(NamedTuple):
    """The part of a scored scan that is drawn."""

    name: str
    is_asprs: bool
    positions: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(
        cls, scan: Scan, truth: np.ndarray, predicted: np.ndarray, model: LidarLabeller
    ) -> "Comparison":
        rows, positions = _shown(scan, model)
        is_asprs = scan.is_las or model.mark_noise
        return cls(scan.path.name, is_asprs, positions, truth[rows], predicted[rows])


@style.context(_STYLE)
def of_comparisons(scans: Sequence[Comparison], classes: Sequence[int]) -> bytes:
    """A PNG of truth, prediction and errors side by side. A lone scan gets both views."""
    palette = _Palette(classes, all(scan.is_asprs for scan in scans))
    rows = [(scan, view) for scan in scans for view in _VIEWS[: 2 if len(scans) == 1 else 1]]
    size = 3 * 0.85 * _PANEL_INCHES, len(rows) * 0.8 * _PANEL_INCHES + 1
    figure = Figure(figsize=size, layout="constrained")
    for panels, (scan, view) in zip(figure.subplots(len(rows), 3), rows, strict=True):
        projected = _project(scan.positions, *view)
        is_wrong = np.isin(scan.truth, classes) & (scan.truth != scan.predicted)
        colors = {
            f"Truth: {scan.name}": palette.colors(scan.truth),
            "Prediction": palette.colors(scan.predicted),
            "Errors": np.where(is_wrong[:, None], to_rgb(_WRONG_COLOR), to_rgb(_RIGHT_COLOR)),
        }
        light = _shading(projected)
        for axes, (title, color) in zip(panels, colors.items(), strict=True):
            _draw_points(axes, projected, color * light)
            axes.set_title(title * (view == _VIEWS[0]), fontsize=15, loc="left")
    return _finish(figure, [*palette.legend(), Patch(color=_WRONG_COLOR, label="error")])
