"""Measures the peak memory of `flexops train` on folders of more and more tiles."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.command import COMMAND


def train(folder: Path, steps: int) -> tuple[float, float]:
    """Returns the seconds and the peak GiB of the whole process."""
    start = time.perf_counter()
    command = [*COMMAND, "train", str(folder), "--steps", str(steps), "--out", f"{folder}.keras"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training_memory", description=__doc__)
    parser.add_argument("tiles", type=Path, nargs="+", help="classified files, used in turn")
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    print("| Tiles | Seconds | Peak GiB |\n|--:|--:|--:|")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "tiles")).mkdir()
            # `train` reads and keeps each link as it would a file of its own.
            for number, tile in zip(range(count), itertools.cycle(arguments.tiles)):
                (folder / f"{number:05}{tile.suffix}").symlink_to(tile.resolve())
            seconds, peak = train(folder, arguments.steps)
        print(f"| {count:,} | {seconds:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
