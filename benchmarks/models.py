"""Whole networks and the whole command, in searches, and beside another checkout's."""

import functools
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pykdtree.kdtree import KDTree

from benchmarks import clouds, command, mosaics, networks
from benchmarks.tables import Table
from benchmarks.timing import ROUNDS, Timer, median_seconds, timer
from benchmarks.workers import worker

SCAN, FILE = 10**6, 5 * 10**6  # points


class Times(NamedTuple):
    points: int
    seconds: list[float]  # of each checkout
    search: float | None = None

    def cells(self) -> list[str]:
        ours = self.seconds[0]
        cells = [f"{ours:.3f}", f"{self.points / ours:,.0f}"]
        if self.search is None:
            return [*cells, "", ""]
        return [*cells, f"{self.search:.3f}", f"{ours / self.search:.2f}"]

    def compared(self) -> list[str]:
        ours, other = self.seconds
        return [f"{ours:.3f}", f"{other:.3f}", f"{other / ours:.2f}×"]


Measure = Callable[[Sequence[Path]], Times]


def _timers(
    checkouts: Sequence[Path],
    prepare: Callable[..., Timer],
    *options: Any,
    as_command: bool = False,
) -> list[Timer]:
    # As the command does. TensorFlow's own default depends on the CPU.
    workers = (
        worker(checkout, None, as_command, TF_ENABLE_ONEDNN_OPTS="0") for checkout in checkouts
    )
    return [each.timer(prepare, *options) for each in workers]


def _with_search(timers: list[Timer], points: int, rounds: int = ROUNDS) -> Times:
    cloud = clouds.airborne(points)
    search = timer(lambda: KDTree(cloud).query(cloud, 16))
    *seconds, searching = median_seconds([*timers, search], rounds)
    return Times(len(cloud), seconds, searching)


def _forward(prepare: Callable[[int], Timer], as_command: bool = False) -> Measure:
    return lambda checkouts: _with_search(
        _timers(checkouts, prepare, SCAN, as_command=as_command), SCAN, rounds=5
    )


def _segmenter_step(jit_compile: bool) -> Measure:
    return lambda checkouts: Times(
        math.prod(networks.BATCH),
        median_seconds(_timers(checkouts, networks.segmenter_step, jit_compile)),
    )


def _training(checkouts: Sequence[Path]) -> Times:
    timers = _timers(checkouts, networks.training_step, as_command=True)
    return Times(networks.POINTS_PER_STEP, median_seconds(timers, rounds=2))


def _predict(checkouts: Sequence[Path]) -> Times:
    with tempfile.TemporaryDirectory() as folder:
        scan, out = Path(folder, "in.laz"), Path(folder, "out.laz")
        mosaics.write_mosaic(clouds.airborne_tiles(), FILE, scan)

        def turn(checkout: Path) -> list[float]:
            out.unlink(missing_ok=True)
            return [command.predict("builtin", scan, out, checkout=checkout)[0]]

        return _with_search([functools.partial(turn, each) for each in checkouts], FILE, rounds=2)


MODELS: dict[str, Measure] = {
    "Built-in labeller, forward, airborne 1M": _forward(networks.labeller_forward),
    "Built-in labeller, forward, airborne 1M, with the command's settings": _forward(
        networks.labeller_forward, as_command=True
    ),
    "`FlexSegmenter`, forward, airborne 1M": _forward(networks.segmenter_forward),
    "`flexops train`, one step": _training,
    "`FlexSegmenter`, training step, 4×4,096": _segmenter_step(False),
    "`FlexSegmenter`, training step under XLA, 4×4,096": _segmenter_step(True),
}
COMMAND: dict[str, Measure] = {"`flexops predict`, LAZ to LAZ, airborne 5M": _predict}


def tables(measures: dict[str, Measure], checkouts: Sequence[Path]) -> list[Table]:
    """The first checkout's times and, if there is another, a table that compares the two."""

    @functools.cache
    def measure(name: str) -> Times:
        return measures[name](checkouts)

    def table(cells: Callable[[Times], list[str]], *columns: str) -> Table:
        def row(name: str) -> list[str]:
            return cells(measure(name))

        rows = {name: functools.partial(row, name) for name in measures}
        return Table(["Work", "Seconds", *columns], rows)

    own = table(Times.cells, "Points a second", "A search, seconds", "Searches")
    if len(checkouts) == 1:
        return [own]
    return [own, table(Times.compared, "The other checkout's seconds", "Speed-up")]
