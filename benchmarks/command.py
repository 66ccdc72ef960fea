"""Times `flexops predict` on copies of some tiles laid side by side, and checks its tiling."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np

from benchmarks.mosaics import write_mosaic
from benchmarks.workers import CHECKOUT

COMMAND = [sys.executable, str(CHECKOUT / "flexops_command.py")]


def predict(
    model: Path | str, file: Path, out: Path, *options: str, checkout: Path = CHECKOUT
) -> tuple[float, float]:
    """Returns the seconds and the peak GiB of the whole process."""
    start = time.perf_counter()
    program = sys.executable, str(checkout / "flexops_command.py")
    command = [*program, "predict", str(model), str(file), "--out", str(out), *options]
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
