"""Puts off the signals that ask a process to end, so that they cut no work in two."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def handled_by(
    handler: Callable[[int, Any], object] | signal.Handlers, numbers: list[signal.Signals]
) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {number: signal.signal(number, handler) for number in numbers * is_main}
    try:
        yield
    finally:
        for number, before in previous.items():
            # None stands for a handler that was not set from Python.
            signal.signal(number, signal.SIG_DFL if before is None else before)


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Lists each Ctrl-C, request to terminate and hang-up, in place of its usual effect."""
    caught: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    with handled_by(lambda number, _: caught.append(number), numbers):
        yield caught


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Those signals take their usual effect once the block has ended."""
    caught: list[int] = []
    try:
        with caught_signals() as caught:
            yield
    finally:
        for number in dict.fromkeys(caught):
            signal.raise_signal(number)
