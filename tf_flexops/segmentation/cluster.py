"""Runs the tasks of a survey on Dask workers, which read and write the files themselves."""

import collections
import contextlib
import logging
import os
import pickle
import queue
import secrets
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple

try:
    import dask
    import distributed
except ImportError as error:
    raise ImportError(
        f"workers need the extra [cluster]: pip install 'tf_flexops[cluster]' ({error})"
    ) from error

from tf_flexops._version import __version__
from tf_flexops.io.replacing import removed_if_terminated
from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation import storage
from tf_flexops.segmentation.batch import Engine, Outcome, Work, attempt
from tf_flexops.segmentation.scanfiles import FileLabeller, Options

_LOOPBACK = "127.0.0.1"
# These choose TensorFlow's kernels, and so the last digits of a result.
_SHARED_SETTINGS = ("KERAS_BACKEND", "TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")
_POLL_SECONDS = 2
_LEAVE_CTRL_C_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextlib.contextmanager
def connect(
    model: LidarLabeller, options: Options, workers: int | None, scheduler: str | None
) -> Iterator[Engine]:
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(_local_cluster(workers)) if workers else scheduler
        try:
            client = stack.enter_context(distributed.Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
        engine = _Cluster(model, options, client)
        yield engine
        if not workers:
            engine.release()


@contextlib.contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    threads = str(max(len(os.sched_getaffinity(0)) // workers, 1))
    # Dask would make malloc hand back freed memory at once, and each tile fault it in again.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host=_LOOPBACK,
            dashboard_address=None,
            # Their HTTP servers start even without a dashboard, and may ignore `host`.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            worker_dashboard_address=f"{_LOOPBACK}:0",
            preload=[_LEAVE_CTRL_C_TO_THE_CLIENT],
            silence_logs=logging.CRITICAL,
            env={"TF_NUM_INTRAOP_THREADS": threads, "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
        )
        with cluster, removed_if_terminated(cluster.close):
            yield cluster


class _Setup(NamedTuple):
    version: str
    model: bytes
    options: Options


class _Cluster(Engine):
    def __init__(self, model: LidarLabeller, options: Options, client: Any) -> None:
        super().__init__(model, options)
        self._client, self._run = client, secrets.token_hex(8)
        with tempfile.TemporaryDirectory() as folder:
            storage.save(model, saved := Path(folder, "model.keras"))
            setup = pickle.dumps(_Setup(__version__, saved.read_bytes(), options))
        # As the result of a task it reaches each worker once, and outlives any of them.
        self._setup = client.submit(bytes, setup, key=f"flexops-model-{self._run}")
        if not self._workers():
            warnings.warn("the scheduler has no workers; waiting for some", stacklevel=2)

    def path(self, path: Path) -> Path:
        return path.absolute()

    def map(self, work: Work, tasks: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Outcome]]:
        """A worker has one task at a time, so a file that kills workers takes no other with it."""
        stretches = _Stretches(len(tasks))
        running: dict[Any, tuple[str, int]] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while stretches or running:
            for worker in self._workers() - {worker for worker, _ in running.values()}:
                if stretches:
                    index = stretches.next_for(worker)
                    future = self._submit(work, tasks[index], worker)
                    running[future] = worker, index
                    future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue  # a worker may have joined
            _, index = running.pop(future)
            yield index, self._outcome(future, tasks[index][0])

    def _workers(self) -> set[str]:
        try:
            return set(self._client.nthreads())
        except Exception as error:  # its type depends on when the connection broke
            raise _lost(error) from error

    def _submit(self, work: Work, task: tuple[Any, ...], worker: str) -> Any:
        return self._client.submit(
            _entry_point(),
            pickle.dumps((_serve, self._run, work, *task)),
            self._setup,
            key=f"flexops-{secrets.token_hex(8)}",
            workers=[worker],
            allow_other_workers=True,
        )

    def _outcome(self, future: Any, source: Any) -> Outcome:
        try:
            return pickle.loads(future.result())
        except distributed.KilledWorker:
            return Outcome(
                error=f"{source}: each worker that took it died; it may need more memory"
            )
        except CancelledError as error:
            raise _lost(error) from error
        except Exception as error:  # `attempt` has caught those of the file
            raise ValueError(f"a worker cannot run tf_flexops {__version__}: {error}") from error

    def release(self) -> None:
        """Frees the model and the temporary files on workers that live on."""

        def forget(run: str) -> None:
            import sys

            if module := sys.modules.get("tf_flexops.segmentation.cluster"):
                module._LABELLERS.pop(run, None)

        with contextlib.suppress(OSError):
            self._client.run(forget, self._run, on_error="ignore")


def _lost(error: BaseException) -> ValueError:
    return ValueError(f"lost the Dask scheduler ({error}); the finished files are kept")


class _Stretches:
    """Gives each worker consecutive tasks, since those share most of their neighbours."""

    def __init__(self, count: int) -> None:
        self._of: dict[str, range] = collections.defaultdict(lambda: range(0), {"": range(count)})

    def __bool__(self) -> bool:
        return any(self._of.values())

    def next_for(self, worker: str) -> int:
        if not self._of[worker]:
            other = max(self._of, key=lambda name: len(self._of[name]))
            half = len(stretch := self._of[other]) // 2
            self._of[other], self._of[worker] = stretch[:half], stretch[half:]
        index, self._of[worker] = self._of[worker][0], self._of[worker][1:]
        return index


def _entry_point() -> Callable[[bytes, bytes], bytes]:
    """A function that is sent as code, and takes and gives only bytes.

    So the scheduler never imports TensorFlow, and a worker does so with this process's settings.
    """
    settings = {name: os.environ[name] for name in _SHARED_SETTINGS if name in os.environ}

    def flexops(task: bytes, setup: bytes) -> bytes:
        os.environ.update(settings)
        serve, *arguments = pickle.loads(task)
        return pickle.dumps(serve(setup, *arguments))

    return flexops


# The rest runs on a worker. One file uses all its cores, so more threads would only take memory.
_ONE_AT_A_TIME = threading.Lock()
_LABELLERS: dict[str, FileLabeller] = {}
_MOST_RUNS = 2  # that share a worker without loading their models again


def _serve(setup: bytes, run: str, work: Work, *task: Any) -> Outcome:
    with _ONE_AT_A_TIME:
        if run not in _LABELLERS:
            if len(_LABELLERS) >= _MOST_RUNS:
                del _LABELLERS[next(iter(_LABELLERS))]
            _LABELLERS[run] = _load(pickle.loads(setup))
        return attempt(_LABELLERS[run], work, *task)


def _load(setup: _Setup) -> FileLabeller:
    if setup.version != __version__:
        raise ValueError(f"it has version {__version__}")
    with tempfile.NamedTemporaryFile(suffix=".keras") as file:
        file.write(setup.model)
        file.flush()
        model = storage.load(file.name)
    logging.getLogger("distributed.worker").info("tf_flexops loaded its model")
    return FileLabeller(model, setup.options)
