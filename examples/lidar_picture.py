"""Draws a tile's true classes beside the predicted ones."""

from pathlib import Path

import numpy as np
from lidar_tiles import Tile, class_name
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.spatial import KDTree

CLASS_COLORS = {
    1: "#9b6fd0",
    2: "#dccba6",
    3: "#e6e03c",
    4: "#86cf52",
    5: "#2c8c55",
    6: "#e0603f",
    9: "#3f8fd8",
}
UNSCORED_COLOR = "#f0f0f0"
VIEWS = ((0, 90), (20, 45))  # (turn, elevation) in degrees: the map, then a slanted view
PANEL_INCHES = 6.5
MAX_POINTS = 500_000  # more would only hide each other


def project(positions: np.ndarray, turn: float, elevation: float) -> np.ndarray:
    """Returns each point as (right, up, towards the viewer)."""
    x, y, z = positions.T
    turn, elevation = np.radians([turn, elevation])
    right, away = x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn)
    up = away * np.sin(elevation) + z * np.cos(elevation)
    return np.column_stack([right, up, z * np.sin(elevation) - away * np.cos(elevation)])


def shading(projected: np.ndarray) -> np.ndarray:
    """Darkens points that lie behind those next to them in the picture, to bring out shapes."""
    on_screen, nearness = projected[:, :2], projected[:, 2]
    _, around = KDTree(on_screen).query(on_screen, k=range(1, min(32, len(projected)) + 1))
    behind = np.clip(nearness[around] - nearness[:, None], 0, 1).mean(axis=1)
    return 1 - 0.6 * behind[:, None]


def draw_points(axes: Axes, projected: np.ndarray, colors: np.ndarray) -> None:
    back_to_front = np.argsort(projected[:, 2])
    right, up, _ = projected[back_to_front].T
    area = min(40, 5.5 * (72 * PANEL_INCHES) ** 2 / len(projected))  # enough to close the gaps
    area *= min(1, (np.ptp(up) + 1) / (np.ptp(right) + 1))
    axes.scatter(right, up, s=area, c=colors[back_to_front], linewidths=0)
    axes.set_aspect("equal")
    axes.margins(0.01)
    axes.set_axis_off()


@style.context("dark_background")  # gaps in the scan then read as shadows
def draw_comparison(tile: Tile, predicted: np.ndarray, ious: dict[int, float], path: Path) -> None:
    palette = np.tile(to_rgb(UNSCORED_COLOR), (256, 1))
    legend = []
    for index, (code, iou) in enumerate(ious.items()):
        color = to_rgb(CLASS_COLORS.get(code) or colormaps["tab20b"](7 * index % 20))
        palette[code] = color
        legend.append(Patch(color=color, label=f"{class_name(code)} (IoU {iou:.2f})"))
    if not np.isin(tile.codes, list(ious)).all():
        legend.append(Patch(color=UNSCORED_COLOR, label="not scored"))

    shown = np.random.default_rng(0).permutation(len(predicted))[:MAX_POINTS]
    views = [project(tile.positions[shown], *view) for view in VIEWS]
    aspects = [np.clip((np.ptp(v[:, 1]) + 1) / (np.ptp(v[:, 0]) + 1), 0.3, 1.2) for v in views]
    size = (2 * PANEL_INCHES, PANEL_INCHES * sum(aspects) + 1.3)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(views), 2, height_ratios=aspects, squeeze=False)
    for row, projected in zip(panels, views, strict=True):
        light = shading(projected)
        for axes, codes in zip(row, (tile.codes, predicted), strict=True):
            draw_points(axes, projected, palette[codes[shown]] * light)

    width, depth, _ = np.ptp(tile.positions, axis=0)
    figure.suptitle(f"{tile.name}: {len(predicted):,} points, {width:.0f} × {depth:.0f} m")
    panels[0, 0].set_title("Truth", fontsize=15)
    panels[0, 1].set_title(f"Prediction (mean IoU {np.mean(list(ious.values())):.3f})", fontsize=15)
    figure.legend(handles=legend, loc="outside lower center", ncols=4, frameon=False, fontsize=12)
    figure.savefig(path, dpi=120)
