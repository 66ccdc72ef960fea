"""Processes for what is fixed when TensorFlow starts: the allocator, the cores and the package."""

import functools
import multiprocessing
import os
import runpy
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from benchmarks.timing import Timer

T = TypeVar("T")
CHECKOUT = Path(__file__).resolve().parents[1]

_timer: Timer  # the one that this process holds, if it is a worker


def _set_up(checkout: Path, cores: int | None, as_command: bool) -> None:
    sys.path.insert(0, str(checkout))
    start = checkout / "tf_flexops" / "cli" / "_start.py"
    if as_command and start.exists():
        runpy.run_path(str(start))["start"]()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def _hold(prepare: Callable[..., Timer], *arguments: Any) -> None:
    global _timer
    _timer = prepare(*arguments)


def _take_turn() -> list[float]:
    return _timer()


class Worker:
    """Runs this checkout's benchmarks, with the `tf_flexops` of `checkout`.

    With `as_command`, the process gets the settings that the `flexops` command gives its own.
    """

    def __init__(
        self, checkout: Path, cores: int | None, as_command: bool, environment: dict[str, str]
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._process = ProcessPoolExecutor(1, context, _set_up, (checkout, cores, as_command))
        self._environment = environment

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        with mock.patch.dict(os.environ, self._environment):  # the first call starts the process
            return self._process.submit(function, *arguments).result()

    def timer(self, prepare: Callable[..., Timer], *arguments: Any) -> Timer:
        """Replaces the worker's last timer."""
        self.call(_hold, prepare, *arguments)
        return functools.partial(self.call, _take_turn)

    def stop(self) -> None:
        self._process.shutdown()


_started: dict[tuple[Any, ...], Worker] = {}


def worker(
    checkout: Path = CHECKOUT,
    cores: int | None = None,
    as_command: bool = False,
    **environment: str,
) -> Worker:
    """Rows share their workers, since each takes seconds to import TensorFlow."""
    key = checkout, cores, as_command, *environment.items()
    if key not in _started:
        _started[key] = Worker(checkout, cores, as_command, environment)
    return _started[key]


def stop_all() -> None:
    while _started:
        _started.popitem()[1].stop()
