"""Times `flexops predict` on copies of some tiles laid side by side, and checks its tiling."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import laspy
import numpy as np

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "flexops_command.py")]


def copies(
    sources: list[laspy.LasData], places: Iterable[np.ndarray], first: int = 0
) -> Iterator[laspy.PackedPointRecord]:
    """The sources in turn, each moved to a place on a square grid."""
    corners = [np.array([las.X.min(), las.Y.min()]) for las in sources]
    pitch = max(max(np.ptp(las.X), np.ptp(las.Y)) for las in sources)
    for index, place in enumerate(places, first):
        records = sources[index % len(sources)].points.copy()
        x, y = corners[0] - corners[index % len(sources)] + pitch * place
        records.X, records.Y = records.X + x, records.Y + y
        yield records


def write_mosaic(tiles: list[Path], points: int, path: Path) -> int:
    """Lays the tiles out in turn on a square grid, until there are about this many points."""
    sources = [laspy.read(tile) for tile in tiles]
    count = round(points / np.mean([len(las) for las in sources]))
    columns = int(np.ceil(np.sqrt(count)))
    with laspy.open(path, "w", header=sources[0].header) as writer:
        for records in copies(sources, (np.array(divmod(i, columns)) for i in range(count))):
            writer.write_points(records)
        return writer.header.point_count


def predict(model: Path, file: Path, out: Path, *options: str) -> tuple[float, float]:
    """Returns the seconds and the peak GiB of the whole process."""
    start = time.perf_counter()
    command = [*COMMAND, "predict", str(model), str(file), "--out", str(out), *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tiles", type=Path, nargs="+", help="LAS files with one scale and format")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        mosaic, tiled, whole = (Path(folder, f"{name}.laz") for name in ("in", "tiled", "whole"))
        print("| Points | Seconds | Microseconds a point | Peak GiB |\n|--:|--:|--:|--:|")
        for size in (50_000_000, 3_000_000):
            count = write_mosaic(arguments.tiles, size, mosaic)
            seconds, peak = predict(arguments.model, mosaic, tiled)
            print(
                f"| {count:,} | {seconds:.0f} | {1e6 * seconds / count:.1f} | {peak:.1f} |",
                flush=True,
            )
        seconds, peak = predict(arguments.model, mosaic, whole, "--tile-points", str(count))
        agreement = np.mean(laspy.read(tiled).classification == laspy.read(whole).classification)
        print(
            f"\nIn one pass, the last takes {seconds:.0f} s and {peak:.1f} GiB, and "
            f"{agreement:.1%} of its labels agree with the tiled ones."
        )


if __name__ == "__main__":
    main()
