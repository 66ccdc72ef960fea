"""The devices and machines that share a training run, through `tf.distribute`."""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops._library import built_with_cuda
from tf_flexops.segmentation.interrupts import handled_by

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
# What a collective raises once a peer is gone.
_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Team:
    """One process with one device, unless there is a `strategy`.

    Each device holds a replica of the network. With several workers, all of them must make the
    same calls of `total`, `gather`, `from_chief` and `together`, in the same order.

    Attributes:
        replicas: the numbers of this worker's replicas among those of all workers.
    """

    def __init__(self, strategy: Any = None, worker: int = 0, workers: int = 1) -> None:
        self.strategy, self.worker, self.workers = strategy, worker, workers
        self.is_chief = worker == 0
        self.size = 1 if strategy is None else strategy.num_replicas_in_sync
        own = self.size // workers
        self.replicas = range(worker * own, (worker + 1) * own)
        self._sum = tf.function(self._summed, autograph=False)

    def spread(self, values: Sequence[Any]) -> Any:
        """Gives each of this worker's replicas its own value."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group % len(values)]
        )

    def total(self, values: Sequence[float]) -> list[float]:
        """The sum over the workers. It is quick enough for every step."""
        if self.workers == 1:
            return list(map(float, values))
        return self._sum(tf.constant(np.array(values, np.float64))).numpy().tolist()

    def _summed(self, values: tf.Tensor) -> tf.Tensor:
        once = [values, *[tf.zeros_like(values)] * (len(self.replicas) - 1)]
        return self.strategy.reduce("sum", self.spread(once), axis=None)

    def gather(self, value: Any) -> list[Any]:
        """Every worker's value, which JSON must be able to hold. They need share no disk."""
        if self.workers == 1:
            return [value]
        message = np.frombuffer(json.dumps(value).encode(), np.uint8)
        sizes = self.total([len(message) * (self.worker == i) for i in range(self.workers)])
        bounds = np.cumsum([0, *sizes]).astype(int)
        # A sum of floats is the one collective that every device has.
        slots = np.zeros(bounds[-1], np.float32)
        slots[bounds[self.worker] : bounds[self.worker + 1]] = message
        filled = self._summed(tf.constant(slots)).numpy().astype(np.uint8)
        return [json.loads(part.tobytes()) for part in np.split(filled, bounds[1:-1])]

    def from_chief(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The chief's arrays, whose shapes and type all the workers' must have."""
        if self.workers == 1:
            return arrays
        flat = np.concatenate([array.ravel() for array in arrays])
        flat = self._summed(tf.constant(flat if self.is_chief else np.zeros_like(flat))).numpy()
        parts = np.split(flat, np.cumsum([array.size for array in arrays])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A `ValueError` on any worker is raised on all, so that none waits for ever."""
        try:
            yield
        except ValueError as error:
            self.gather(str(error))
            raise
        for worker, message in enumerate(self.gather(None)):
            if message is not None:
                raise ValueError(f"worker {worker} failed: {message}")

    @contextlib.contextmanager
    def in_contact(self) -> Iterator[None]:
        """Puts the loss of another worker into words."""
        try:
            yield
        except _LOST as error:
            if self.workers == 1:
                raise
            raise ValueError(
                "lost contact with another worker; start all of them again with --resume"
            ) from error


def assemble(report: Callable[[str], None]) -> Team:
    """The workers that TF_CONFIG names, or else this machine's GPUs. It waits for the workers."""
    worker, workers = _place_in_cluster()
    if workers > 1:
        report(f"This is worker {worker} of 0 to {workers - 1}, waiting for the others.")
        return Team(_cluster_strategy(), worker, workers)
    gpus = tf.config.list_logical_devices("GPU")
    # There are several logical CPUs only if the program has asked for them.
    devices = gpus * built_with_cuda() if gpus else tf.config.list_logical_devices("CPU")
    return Team(tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None)


def _place_in_cluster() -> tuple[int, int]:
    """This worker's number, which is 0 for the chief, and the number of workers."""
    text = os.environ.get("TF_CONFIG", "").strip() or "{}"
    try:
        config = json.loads(text)
        if not (cluster := config.get("cluster")):
            return 0, 1
        task = config["task"]["type"], int(config["task"]["index"])
        if not all(isinstance(addresses, list) for addresses in cluster.values()):
            raise TypeError
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"TF_CONFIG must be JSON such as {_EXAMPLE}, got {text}") from error
    if others := sorted(set(cluster) - {"chief", "worker"}):
        raise ValueError(f"TF_CONFIG may name only a chief and workers, but it has {others[0]!r}")
    tasks = [(job, index) for job in sorted(cluster) for index in range(len(cluster[job]))]
    if task not in tasks:
        raise ValueError(f"TF_CONFIG makes this {task[0]} {task[1]}, but its cluster has none such")
    addresses = [str(address) for job in cluster.values() for address in job]
    for address in addresses:
        if not address.rpartition(":")[2].isdecimal() or addresses.count(address) > 1:
            raise ValueError(f"TF_CONFIG must give each task its own host:port, got {address!r}")
    return tasks.index(task), len(tasks)


@functools.cache  # a process can join a cluster only once
def _cluster_strategy() -> Any:
    try:
        # No handler in Python runs while TensorFlow waits, so Ctrl-C must end the process itself.
        # TensorFlow also takes SIGTERM for notice of a preemption, and would ignore it for good.
        with handled_by(signal.SIG_DFL, [signal.SIGINT, signal.SIGTERM]):
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise ValueError(
            "TF_CONFIG names several workers, so train must be called before TensorFlow runs any "
            "op, as it does to load a model; give init the model's path"
        ) from error
    except tf.errors.OpError as error:
        cause = error.message.strip().partition("\n")[0]
        raise ValueError(f"cannot join the workers that TF_CONFIG names: {cause}") from error
