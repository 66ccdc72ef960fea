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
    """Does what `flexops predict` does.

    Args:
        inputs: a `PointCloud`, or one or more paths of files and folders.
        out: for one file or cloud, the file to write: the input, with a new classification.
            Otherwise a folder, in which each result has its input's name.
        model, units, keep, tile_points: as in `classify`.
        columns: the names of the columns of text files.
        confidence: adds the float32 attribute "confidence".
        plot: a PNG file to draw a single file's result in.
        overwrite: makes the results that are already in the folder again.
        separate: labels each file without looking at those around it.
        workers: the number of processes of a Dask cluster to start on this machine.
        scheduler: the address of a Dask cluster whose workers see the same files.
        verbose: prints what the command prints.

    Returns:
        For a file, the `Labels` that it holds. For a folder, a dict with the paths of the results
        that were "written" and "skipped", and the number of "points" written.

    Raises:
        FilesFailed: after all the other files are written, if some of a survey's cannot be.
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
