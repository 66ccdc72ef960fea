"""Times `flexops predict` on folders of tiles, and looks for seams between them."""

import argparse
import shutil
import tempfile
from pathlib import Path

import laspy
import numpy as np

from benchmarks.command import predict
from benchmarks.mosaics import copies


def write_survey(tiles: list[Path], files: int, side: int, folder: Path) -> int:
    """Each file is `side` × `side` copies of the tiles. Returns the number of points."""
    sources, total = [laspy.read(tile) for tile in tiles], 0
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for index in range(files):
        corner = side * np.array(divmod(index, int(np.ceil(np.sqrt(files)))))
        places = [corner + divmod(copy, side) for copy in range(side**2)]
        with laspy.open(folder / f"{index:04}.laz", "w", header=sources[0].header) as writer:
            for records in copies(sources, places, first=index):
                writer.write_points(records)
            total += writer.header.point_count
    return total


def throughput(model: Path, tiles: list[Path], scratch: Path) -> None:
    print(
        "| Files | Points | Workers | Seconds | Microseconds a point | Peak GiB | Bytes a point |"
    )
    print("|--:" * 7 + "|")
    survey, out = scratch / "survey", scratch / "out"
    for files, side, workers in ((100, 1, 0), (1000, 1, 0), (9, 8, 0), (9, 8, 2)):
        points = write_survey(tiles, files, side, survey)
        options = ["--workers", str(workers)] * bool(workers)
        seconds, peak = predict(model, survey, out, *options)
        size = sum(path.stat().st_size for path in out.iterdir())
        shutil.rmtree(out)
        print(
            f"| {files:,} | {points:,} | {workers or 'none'} | {seconds:,.0f} | "
            f"{1e6 * seconds / points:.1f} | {peak:.2f} | {size / points:.1f} |",
            flush=True,
        )


def seams(model: Path, scan: Path, scratch: Path) -> None:
    """Cuts the scan into 4 × 5 files."""
    las, pieces = laspy.read(scan), scratch / scan.stem
    plan, grid = las.xyz[:, :2] - las.xyz[:, :2].min(axis=0), np.array([4, 5])
    size = plan.max(axis=0) * (1 + 1e-9) / grid
    cells = (plan // size).astype(int) @ [grid[1], 1]
    nearest_cut = np.clip(np.rint(plan / size), 1, grid - 1) * size
    at_edge = np.abs(plan - nearest_cut).min(axis=1) < 1
    pieces.mkdir()
    for cell in np.unique(cells):
        las[cells == cell].write(pieces / f"{cell:02}.laz")
    predict(model, scan, whole := scratch / "whole.laz")
    order = np.argsort(cells, kind="stable")
    expected, shares = np.asarray(laspy.read(whole).classification)[order], []
    for options in ([], ["--separate"]):
        predict(model, pieces, pieces / "out", "--overwrite", *options)
        found = [laspy.read(path).classification for path in sorted((pieces / "out").iterdir())]
        agree = np.concatenate(list(map(np.asarray, found))) == expected
        shares += [agree.mean(), agree[at_edge[order]].mean()]
    print(f"| {scan.name} | " + " | ".join(f"{share:.1%}" for share in shares) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tiles", type=Path, nargs="+", help="LAS files with one scale and format")
    parser.add_argument("--cut", type=Path, nargs="+", help="LAS files in metres, to cut into 20")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.cut:
            print("| Scan | All | At cuts | All, separate | At cuts, separate |")
            print("|---" + "|--:" * 4 + "|")
        for scan in arguments.cut or ():
            seams(arguments.model, scan, Path(folder))
        if arguments.tiles:
            throughput(arguments.model, arguments.tiles, Path(folder))


if __name__ == "__main__":
    main()
