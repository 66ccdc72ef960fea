"""Times several pieces of work side by side."""

import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Run = Callable[[], Any]
Timer = Callable[[], list[float]]  # takes one turn, and returns the seconds of each call in it

CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
SECONDS_PER_TURN = 0.15


def take_turn(run: Run) -> tuple[list[float], Any]:
    """Returns the seconds of each call, and the last call's result."""
    time.sleep(0.03)  # lets the last contender's threads stop spinning
    seconds: list[float] = []
    while sum(seconds) < SECONDS_PER_TURN:
        result = None  # or the call could not reuse the last result's memory
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
    return seconds, result


def _seconds_of_turn(run: Run) -> list[float]:
    return take_turn(run)[0]


def timer(run: Run) -> Timer:
    return functools.partial(_seconds_of_turn, run)


def warm_timer(run: Run) -> Timer:
    """Leaves out the first call, which may trace and compile."""
    run()
    return timer(run)


def median_seconds(timers: Sequence[Timer], rounds: int = ROUNDS) -> list[float]:
    """Takes turns, so that a slow spell of the machine falls on every contender."""
    turns = [[turn() for turn in timers] for _ in range(rounds)]
    return [statistics.median(itertools.chain(*own)) for own in zip(*turns, strict=True)]
