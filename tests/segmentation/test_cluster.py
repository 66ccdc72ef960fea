"""Surveys on Dask, with a real scheduler and real workers on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

import tf_flexops as fx
from tests.helpers import ROOT
from tests.segmentation.helpers import MAP_ORIGIN, call, changed
from tests.segmentation.surveys import contents, cut
from tf_flexops.segmentation import cluster, evaluate, predict
from tf_flexops.segmentation.scanfiles import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*may do worse")
COMMAND = [sys.executable, str(ROOT / "flexops_command.py")]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
# With this process's kernels, since the results are compared byte for byte.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "TF_ENABLE_ONEDNN_OPTS": str(+IsMklEnabled())}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    scene = fx.segmentation.generate_scene(106, size=80, density=4)
    cut(changed(scene, scene.positions + MAP_ORIGIN), folder, 4)
    return folder


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    predict(survey, out := tmp_path_factory.mktemp("expected"))
    return contents(out)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextlib.contextmanager
def dask(log, *words):
    command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=ENVIRONMENT, cwd=log.parent, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def scheduler(tmp_path):
    file = tmp_path / "scheduler.json"
    with dask(
        tmp_path / "scheduler.log", "scheduler", "--port", "0", "--scheduler-file", file
    ) as p:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        p.address = json.loads(file.read_text())["address"]
        yield p


def worker(scheduler, log):
    return dask(log, "worker", scheduler.address, "--no-nanny", "--nthreads", "2")


@pytest.mark.slow
def test_a_job_outlives_a_killed_worker(survey, expected, scheduler, tmp_path, monkeypatch):
    logs, out = [tmp_path / "first.log", tmp_path / "second.log"], tmp_path / "out"
    monkeypatch.chdir(survey)  # which is not the workers' folder
    lines = []

    def say(line):
        lines.append(line)
        if all("loaded its model" in log.read_text() for log in logs) and victim.poll() is None:
            time.sleep(0.05)  # into its next file
            victim.kill()
            lines.append("killed")

    monkeypatch.setattr(fx.segmentation.prediction, "say", say)
    with worker(scheduler, logs[0]) as victim, worker(scheduler, logs[1]):
        wait_for(lambda: all("Registered to" in log.read_text() for log in logs))
        predict(".", out, scheduler=scheduler.address, verbose=True)
        assert lines.index("killed") < len(expected) // 2
        assert contents(out) == expected
        assert [log.read_text().count("loaded its model") for log in logs] == [1, 1]
        assert not any("tensorflow" in m.path for m in psutil.Process(scheduler.pid).memory_maps())

        files = sorted(survey.iterdir())[:2]
        assert evaluate(files, scheduler=scheduler.address) == evaluate(files)
        labels = predict(files[0].name, tmp_path / "one.laz", scheduler=scheduler.address)
        assert labels.codes.tolist() == fx.segmentation.classify(files[0]).codes.tolist()


def test_local_workers_stay_on_loopback_and_a_killed_job_goes_on(survey, expected, tmp_path):
    out = tmp_path / "out"
    command = [*COMMAND, "predict", survey, "--out", out, "--workers"]
    with subprocess.Popen([*command, "2"], env=ENVIRONMENT, **PIPES) as process:
        next(line for line in process.stdout if line.startswith("[4/16]"))
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        sockets = [c for p in family for c in p.net_connections() if c.status == "LISTEN"]
        process.kill()
    assert len(sockets) >= 3
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    wait_for(lambda: not any(map(is_alive, family)))
    finished = {path.name: path.stat().st_mtime_ns for path in out.glob("*.laz")}
    assert 4 <= len(finished) < 16

    second = subprocess.run([*command, "1"], env=ENVIRONMENT, check=True, **PIPES)
    assert f"Wrote {16 - len(finished)} of 16 files" in second.stdout
    assert "Traceback" not in second.stderr
    assert contents(out) == expected
    assert {name: (out / name).stat().st_mtime_ns for name in finished} == finished


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_job_leaves_whole_files_and_no_worker(survey, expected, tmp_path, number):
    command = [*COMMAND, "predict", survey, "--out", tmp_path, "--workers", "2"]
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True, **PIPES) as process:
        next(line for line in process.stdout if line.startswith("[2/16]"))
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == {signal.SIGINT: 130, signal.SIGTERM: -number}[number]
    assert "Traceback" not in errors
    wait_for(lambda: not any(map(is_alive, family)))
    assert contents(tmp_path).items() < expected.items()


def die_of_the_second(_labeller, number):
    if number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


@pytest.mark.slow
def test_a_file_that_kills_every_worker_takes_no_other_with_it(builtin):
    with cluster.connect(builtin, Options(), 1, None) as engine:
        outcomes = dict(engine.map(die_of_the_second, [(0,), (1,), (2,)]))
    assert [outcomes[index].result for index in range(3)] == [0, None, 2]
    assert "each worker that took it died" in outcomes[1].error


def test_a_scheduler_that_dies_is_named(survey, scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.warnings, "warn", lambda *_, **__: scheduler.kill())
    with (
        cluster.dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        pytest.raises(ValueError, match="lost the Dask scheduler"),
    ):
        predict(survey, tmp_path / "out", scheduler=scheduler.address)


def test_a_scheduler_that_is_not_there_is_one_line(survey, tmp_path, capsys):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))  # and never listens
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with cluster.dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            assert call(f"predict {survey} --out {tmp_path}/out --scheduler {address}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: cannot reach a Dask scheduler at {address}")


def test_dask_is_needed_only_for_workers(survey, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, cluster.__name__)
    monkeypatch.delattr(fx.segmentation, "cluster")
    for name in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    files = " ".join(map(str, sorted(survey.iterdir())[:2]))
    assert call(f"predict {files} --out {tmp_path} --workers 2") == 1
    assert "pip install 'tf_flexops[cluster]'" in capsys.readouterr().err
    assert call(f"predict {files} --out {tmp_path}") == 0


def test_workers_take_consecutive_tasks_and_leave_none():
    stretches = cluster._Stretches(12)
    taken = {"a": [], "b": []}
    for name in "abababaaaaaa":
        taken[name].append(stretches.next_for(name))
    assert not stretches
    assert (taken["a"][:6], taken["b"]) == ([6, 7, 8, 9, 10, 11], [3, 4, 5])
    assert sorted(taken["a"] + taken["b"]) == list(range(12))
