"""Reports training: a bar on a terminal, plain lines otherwise, and TensorBoard's logs."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, TextIO, cast

import tensorflow as tf


def say(line: str, stream: TextIO | None = None) -> None:
    """Prints at once, by default to standard output. The work goes on if nobody reads any more."""
    _write(f"{line}\n", stream or sys.stdout)


def _write(text: str, stream: TextIO) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        # The line stays in the buffer, where it would fail again when the interpreter exits.
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _Terminal:
    """Standard output for the bar, which must not fail either when its window is closed."""

    def __init__(self) -> None:
        self._stream = sys.stdout

    def write(self, text: str) -> None:
        _write(text, self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Progress(contextlib.ExitStack):
    def __init__(self, verbose: bool, log_dir: Path | None) -> None:
        super().__init__()
        self._verbose, self._log_dir = verbose, log_dir
        self._bar: Any = None
        self._writer: Any = None

    def __enter__(self) -> "Progress":
        if self._log_dir is not None:
            self._writer = tf.summary.create_file_writer(str(self._log_dir))
            self.callback(self._writer.close)
        if self._verbose and sys.stdout.isatty():
            from rich import console, progress

            columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
            screen = console.Console(file=cast(TextIO, _Terminal()))
            bar = progress.Progress(*columns, console=screen, transient=True)
            self._bar = self.enter_context(bar)
            self._task = self._bar.add_task("starting", total=1)
        self._say(f"{'seconds':>7} {'step':>7} {'loss':>7} {'validation IoU':>15} {'left':>8}")
        return self

    def advance(self, step: int, done: float, seconds_left: float) -> None:
        if self._bar is not None:
            text = f"step {step:,}, {_clock(seconds_left)} left"
            self._bar.update(self._task, completed=done, description=text)

    def report(self, step: int, seconds: float, left: float, values: dict[str, float]) -> None:
        loss, iou = values["loss"], values["validation_iou"]
        self._say(f"{seconds:7.0f} {step:7} {loss:7.3f} {iou:15.3f} {_clock(left):>8}")
        if self._writer is not None:
            # tf.summary.scalar would need TensorBoard itself to be installed.
            summary = tf.compat.v1.Summary()
            for name, value in values.items():
                summary.value.add(tag=name, simple_value=value)
            with self._writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)
            self._writer.flush()

    def _say(self, line: str) -> None:
        if self._verbose:
            say(line)


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(max(seconds, 0)), 60))
