"""Puts off the signals that ask a process to end, so that they cut no work in two."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Lists each Ctrl-C, request to terminate and hang-up, in place of its usual effect."""
    caught: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in numbers * is_main
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            # None stands for a handler that was not set from Python.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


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
