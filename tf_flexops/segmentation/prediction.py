"""Writes classified copies of one file, or of a whole survey."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_flexops import io
from tf_flexops.io.files import PathLike
from tf_flexops.io.replacing import (
    remove_abandoned,
    removed_if_terminated,
)
from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation import devices, outputs, storage
from tf_flexops.segmentation.batch import FilesFailed, check_engine, engine_for, over_survey
from tf_flexops.segmentation.inputs import check_columns, expand, is_folder
from tf_flexops.segmentation.progress import say
from tf_flexops.segmentation.results import Request, Written, write_result
from tf_flexops.segmentation.scanfiles import FileLabeller, Options
from tf_flexops.segmentation.scans import Input, Scan, listed
from tf_flexops.segmentation.tiles import TILE_POINTS, Labels


def predict(
    inputs: Any,
    out: PathLike,
    model: storage.Model = None,
    *,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    keep: Iterable[int] = (),
    confidence: bool = False,
    plot: PathLike | None = None,
    tile_points: int = TILE_POINTS,
    overwrite: bool = False,
    separate: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    verbose: bool = False,
) -> Any:
    """Writes a classified copy of each input, as `flexops predict` does.

    A copy has the input's points and attributes, with a new `"classification"`. When there are
    several files, each is labelled together with the nearby points of the others, so that tiles
    have no seams.

    Args:
        inputs: An `fx.io.PointCloud`, or one or more paths of files and folders.
        out: The file to write, for a single input. Otherwise, a folder in which each result gets
            the name of its input.
        model: An `fx.models.LidarLabeller`, the path of one, or `None` for the built-in model.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        columns: The names of the columns of text tables, as in `fx.io.read`.
        keep: Class codes whose points keep their class. Points that are flagged as withheld or
            as noise always keep theirs.
        confidence: Whether to add the float32 attribute `"confidence"` to the results.
        plot: A PNG file in which to draw the result. It needs a single file as `out`.
        tile_points: The largest number of points that the network labels in one pass. A larger
            cloud is cut into overlapping tiles, and the overlap does not count towards the limit.
        overwrite: Whether to replace results that are already in the folder `out`. By default,
            their inputs are skipped.
        separate: Whether to label each file by itself, ignoring the files next to it on the map.
        workers: The number of Dask worker processes to start on this machine. By default, the
            work is done in this process.
        scheduler: The address of a running Dask cluster whose workers see the same files.
        verbose: Whether to print the progress.

    Returns:
        If `out` is a file, the `Labels` that were written to it. If `out` is a folder, a dict with
        the paths of the results that were `"written"` and `"skipped"`, and the number of
        `"points"` written.

    Raises:
        ValueError: If an argument or the only input is bad.
        FilesFailed: If some of the files for a folder fail. The others are written first.

    Example:

    >>> fx.io.write("scan.laz", fx.segmentation.generate_scene(seed=3, size=20))
    >>> labels = fx.segmentation.predict("scan.laz", "labelled.laz")
    >>> np.array_equal(fx.io.read("labelled.laz").attributes["classification"], labels.codes)
    True
    """
    check_engine(workers, scheduler)
    options = Options(units, columns, keep, tile_points=tile_points)
    run = _Run(model, options, confidence, workers, scheduler, verbose)
    if not (inputs := listed(inputs)):
        raise ValueError("inputs must name at least one file or cloud, got none")
    if len(inputs) == 1 and not (is_folder(inputs[0]) or is_folder(out) or str(out).endswith("/")):
        return run.into_file(inputs[0], Path(out), None if plot is None else Path(plot))
    if plot is not None:
        raise ValueError("plot draws one file; leave it out when the results go to a folder")
    return run.into_folder(expand(inputs), Path(out), overwrite, separate)


@dataclass
class _Run:
    model: storage.Model
    options: Options
    confidence: bool
    workers: int | None
    scheduler: str | None
    verbose: bool

    def _say(self, line: str) -> None:
        if self.verbose:
            say(line)

    def into_file(self, source: Input, out: Path, plot: Path | None) -> Labels | None:
        if not out.suffix:
            raise ValueError(f"cannot write {out}: it has no extension; for a folder, give {out}/")
        io.check_writable(out)
        if plot is not None:
            storage.check_output(plot, ".png")
        device, model = self._device(), storage.as_model(self.model)
        request = Request(out, self.confidence, True, plot is not None)

        def announce(scan: Scan) -> None:
            self._say(device)
            if model.is_robust:
                self._say(f"Units: {scan.units} ({scan.units.origin})")

        remove_abandoned(out.parent)
        if self.scheduler is None:  # one file is one task, so workers would not help
            written = write_result(
                FileLabeller(model, self.options), source, None, request, announce
            )
        else:
            written = self._remotely(model, source, request)
        kept = f", of which {written.kept:,} kept their class" * bool(written.kept)
        self._say(f"Wrote {written.points:,} classified points to {out}{kept}.")
        if plot is not None and written.picture:
            storage.write_bytes(plot, written.picture)
            self._say(f"Drew {plot}.")
        return written.labels

    def _remotely(self, model: LidarLabeller, source: Input, request: Request) -> Written:
        with engine_for(model, self.options, None, self.scheduler, 1) as engine:
            request = request._replace(out=engine.path(request.out))
            ((_, outcome),) = over_survey(engine, write_result, [source], {0: (request,)}, True)
        if outcome.error:
            raise ValueError(outcome.error)
        return outcome.result

    def into_folder(
        self, sources: list[Any], folder: Path, overwrite: bool, separate: bool
    ) -> dict[str, Any]:
        check_columns(self.options.columns, sources)
        results = outputs.result_paths(sources, folder)
        device, model = self._device(), storage.as_model(self.model)
        skipped = set() if overwrite else outputs.finished(sources, results)
        missing = [index for index, path in enumerate(results) if path not in skipped]
        points, failures = 0, {}
        try:
            with (
                removed_if_terminated(lambda: remove_abandoned(folder)),
                engine_for(
                    model, self.options, self.workers, self.scheduler, len(missing)
                ) as engine,
            ):
                outputs.prepare(folder)
                self._say(device)
                tasks = {i: (Request(engine.path(results[i]), self.confidence),) for i in missing}
                outcomes = over_survey(engine, write_result, sources, tasks, separate)
                for done, (index, outcome) in enumerate(outcomes, 1):
                    place = f"[{done:,}/{len(missing):,}]"
                    if outcome.error:
                        failures[index] = outcome.error
                        self._say(f"{place} Failed: {outcome.error}")
                    else:
                        points += outcome.result.points
                        self._say(f"{place} {results[index]}: {outcome.result.points:,} points")
        finally:
            remove_abandoned(folder)
        summary = {
            "written": [results[index] for index in missing if index not in failures],
            "skipped": [path for path in results if path in skipped],
            "points": points,
        }
        self._say(
            f"Wrote {len(missing) - len(failures):,} of {len(results):,} files, with {points:,} "
            f"classified points, to {folder}."
            + f" Skipped {len(skipped):,} already there; --overwrite redoes them."
            * bool(skipped)
        )
        if failures:
            causes = {str(sources[index]): failures[index] for index in sorted(failures)}
            raise FilesFailed(causes, len(results), summary)
        return summary

    def _device(self) -> str:
        if self.scheduler is not None:
            return f"Scheduler: {self.scheduler}"
        return f"Device: {devices.describe()}"
