"""Does one piece of work on many files, here or on a cluster, and goes on past those that fail."""

import collections
import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_flexops.io import PointCloud
from tf_flexops.models import LidarLabeller
from tf_flexops.ops._options import check_positive_int
from tf_flexops.segmentation.context import reach_of
from tf_flexops.segmentation.inputs import summary_of
from tf_flexops.segmentation.layout import Extent, Layout
from tf_flexops.segmentation.scanfiles import FileLabeller, Options
from tf_flexops.segmentation.scans import Input

# It is called with a `FileLabeller`, a file, and its task's other arguments.
Work = Callable[..., Any]


class FilesFailed(ValueError):
    """The error that `predict` and `evaluate` raise when some of their input files fail.

    It is a `ValueError`, and it is raised only after all the other files are finished.

    Args:
        failures: A dict from the path of each file that failed to the cause. It is kept as the
            attribute `failures`.
        total: The number of input files.
        result: What the call would have returned for the other files, or `None`. It is kept as the
            attribute `result`.

    Example:

    >>> from pathlib import Path
    >>> fx.io.write("good.laz", fx.segmentation.generate_scene(seed=3, size=20))
    >>> Path("bad.laz").touch()
    >>> try:
    ...     fx.segmentation.predict(["good.laz", "bad.laz"], "labelled")
    ... except fx.segmentation.FilesFailed as error:
    ...     print(list(error.failures), len(error.result["written"]))
    ['bad.laz'] 1
    """

    def __init__(self, failures: dict[str, str], total: int, result: Any = None) -> None:
        super().__init__(failures, total, result)
        self.failures, self.result = failures, result
        self.summary = f"{len(failures):,} of {total:,} files failed"

    def __str__(self) -> str:
        return f"{self.summary}: {summary_of(list(self.failures.values()))}"


class Outcome(NamedTuple):
    result: Any = None
    error: str | None = None
    warnings: Sequence[str] = ()


def attempt(labeller: FileLabeller, work: Work, source: Input, *arguments: Any) -> Outcome:
    result, cause = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result = work(labeller, source, *arguments)
        except Exception as error:  # whatever one file does, the others are finished
            cause = str(error) if isinstance(error, ValueError | OSError) else repr(error)
            if str(source) not in cause and not isinstance(source, PointCloud):
                cause = f"{source}: {cause}"
    said = (str(warning.message) for warning in caught if warning.category is UserWarning)
    return Outcome(result, cause, list(dict.fromkeys(said)))


class Engine:
    """Runs tasks in this process."""

    def __init__(self, model: LidarLabeller, options: Options) -> None:
        self.labeller = FileLabeller(model, options)

    def map(self, work: Work, tasks: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Outcome]]:
        """Each task's index and outcome, as it is finished."""
        for index, task in enumerate(tasks):
            yield index, attempt(self.labeller, work, *task)

    def path(self, path: Path) -> Path:
        """A path as the tasks must be given it."""
        return path


def check_engine(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise ValueError("give either workers or a scheduler, not both")
    if workers is not None:
        check_positive_int("workers", workers)


def engine_for(
    model: LidarLabeller, options: Options, workers: int | None, scheduler: str | None, tasks: int
) -> contextlib.AbstractContextManager[Engine]:
    if not tasks or (workers is None and scheduler is None):
        return contextlib.nullcontext(Engine(model, options))
    from tf_flexops.segmentation import cluster  # needs Dask

    return cluster.connect(model, options, workers and min(workers, tasks), scheduler)


def over_survey(
    engine: Engine,
    work: Work,
    sources: Sequence[Input],
    arguments: dict[int, tuple[Any, ...]],
    separate: bool,
) -> Iterator[tuple[int, Outcome]]:
    """Calls `work(labeller, source, neighbours, *arguments[index])` for the indices in `arguments`.

    The other sources are only neighbours.
    """
    located = [s if isinstance(s, PointCloud) else engine.path(Path(s)) for s in sources]
    files = [index for index, source in enumerate(located) if isinstance(source, Path)]
    extents: list[Extent | None] = [None] * len(sources)
    if arguments and len(files) > 1 and not separate:
        # A file that fails here fails again in its own task, which reports it.
        for index, outcome in engine.map(FileLabeller.extent, [(located[i],) for i in files]):
            extents[files[index]] = outcome.result
    layout = Layout(extents, reach_of(engine.labeller.model))
    route = [index for index in layout.route() if index in arguments]
    tasks = [
        (
            located[index],
            extents[index] and [located[i] for i in layout.neighbors(index)],
            *arguments[index],
        )
        for index in route
    ]
    repeats = _Repeats()
    for step, outcome in engine.map(work, tasks):
        for message in outcome.warnings:
            repeats.warn(message, [str(p) for p in tasks[step] if isinstance(p, Path)])
        yield route[step], outcome
    repeats.summarize()


class _Repeats:
    """What is true of one tile is mostly true of thousands, so it is said once."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def warn(self, message: str, paths: Sequence[str]) -> None:
        kind = message
        for path in sorted(paths, key=len, reverse=True):
            kind = kind.replace(path, "")
        self._counts[kind := re.sub(r"\d[\d.,e+-]*", "", kind)] += 1
        if kind not in self._first:
            self._first[kind] = message
            warnings.warn(message, stacklevel=4)

    def summarize(self) -> None:
        for kind, count in self._counts.items():
            if count > 1:
                warnings.warn(
                    f"{count:,} files had this warning: {self._first[kind]}", stacklevel=4
                )
