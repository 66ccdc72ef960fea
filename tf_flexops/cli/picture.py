"""Draws a scan's classes from above and from the side."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tf_flexops.cli.scans import Scan, class_title
from tf_flexops.ops.search import knn

_LAS_COLORS = {
    1: "#9b6fd0",
    2: "#dccba6",
    3: "#e6e03c",
    4: "#86cf52",
    5: "#2c8c55",
    6: "#e0603f",
    9: "#3f8fd8",
}
_OTHER_COLOR = "#f0f0f0"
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


@style.context(["dark_background", {"text.parse_math": False}])  # gaps then read as shadows
def draw(scan: Scan, classes: tuple[int, ...], rows: Mapping[str, np.ndarray]) -> bytes:
    """Returns a PNG with one row of views for each title and its class indices."""
    shown = np.random.default_rng(0).permutation(np.flatnonzero(scan.real()))[:_MOST_POINTS]
    positions = scan.cloud.positions[shown]
    if len(positions):
        positions = (positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() or 1)

    colors: list[Any] = [
        (scan.is_las and _LAS_COLORS.get(code)) or colormaps["tab20"]((2 * i + i // 10) % 20)
        for i, code in enumerate(classes)
    ]
    palette = np.array([to_rgb(color) for color in (*colors, _OTHER_COLOR)])  # the last is -1's
    titles = [class_title(code, scan.is_las) for code in classes]
    if any(np.any(indices[shown] < 0) for indices in rows.values()):
        titles.append("other")

    size = (len(_VIEWS) * _PANEL_INCHES, len(rows) * _PANEL_INCHES * 0.9 + 1)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(rows), len(_VIEWS), squeeze=False, width_ratios=[0.8, 1])
    for column, view in zip(panels.T, _VIEWS, strict=True):
        projected = _project(positions, *view)
        light = _shading(projected)
        for axes, indices in zip(column, rows.values(), strict=True):
            _draw_points(axes, projected, palette[indices[shown]] * light)
    for axes, title in zip(panels[:, 0], rows, strict=True):
        axes.set_title(title, fontsize=15, loc="left")
    figure.suptitle(f"{scan.path.name}: {len(scan.cloud):,} points")
    legend = [Patch(color=color, label=text) for color, text in zip(palette, titles, strict=False)]
    figure.legend(handles=legend, loc="outside lower center", ncols=7, frameon=False, fontsize=11)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    return png.getvalue()
