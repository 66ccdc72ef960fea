"""`flexops train` in a process of its own, with a small network, to send real signals to.

As a program, it takes JSON with the options of `start`, and then the command's arguments.
"""

import contextlib
import functools
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextlib.contextmanager
def start(line, folder, *, signal_at=None, cpus=1, cluster=None, **streams):
    """`signal_at` is a step and the signal that follows it. Every step gets a checkpoint."""
    # A closed pipe fails in more ways when the output is buffered.
    unset = "TF_CONFIG", "PYTHONUNBUFFERED"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "-1", "TERM": "xterm"}
    if cluster:
        environment |= {"TF_CONFIG": json.dumps(cluster), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", __name__, json.dumps([signal_at, cpus]), *line.split()]
    with subprocess.Popen(command, cwd=folder, env=environment, **PIPES | streams) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    """The exit code, the output, and the command's own warnings and errors."""
    out, err = process.communicate(timeout=300)
    assert "Traceback" not in (err or ""), err
    own = [line for line in (err or "").splitlines() if line.startswith(("error:", "warning:"))]
    return process.returncode, out, "\n".join(own)


def run(*arguments, **options):
    with start(*arguments, **options) as process:
        return finish(process)


@contextlib.contextmanager
def files_of_at_most(size):
    """As a full disk, this fails a write part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def main():
    import flexops_command

    signal_at, cpus = json.loads(sys.argv.pop(1))
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup

    def commands(load=flexops_command._commands):
        """The command has made its settings by now, and TensorFlow may be loaded."""
        module = load()
        import tensorflow as tf

        from tf_flexops.segmentation import course, fitting, progress

        def advance(self, step, *others, original=progress.Progress.advance):
            original(self, step, *others)
            if signal_at and step == signal_at[0]:
                os.kill(os.getpid(), signal_at[1])

        progress.Progress.advance = advance
        course.VoxelSegmenter = functools.partial(course.VoxelSegmenter, widths=(16,))
        fitting._SECONDS_BETWEEN_CHECKPOINTS = 0
        if cpus > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0], parts
            )
        return module

    flexops_command._commands = commands
    sys.exit(flexops_command.run())


if __name__ == "__main__":
    main()
