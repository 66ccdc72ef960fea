"""Writes that meet a signal or a full disk, and reads after a fork."""

import multiprocessing
import resource
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tf_flexops import io
from tf_flexops.io.replacing import remove_abandoned

# The module alone, since the package would load TensorFlow.
WRITER = f"""
import pathlib, runpy, signal, sys
module = runpy.run_path({str(ROOT / "tf_flexops" / "io" / "replacing.py")!r})
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would have it ignored
with (
    module["replacing"](pathlib.Path(sys.argv[1], "a")) as outer,
    module["replacing"](pathlib.Path(sys.argv[1], "b")) as inner,
):
    outer.write(b"new")
    print("writing", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def writer(tmp_path):
    (tmp_path / "a").write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as process:
        assert process.stdout.readline() == b"writing\n"
        assert len(list(tmp_path.iterdir())) == 3
        yield process


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_write_leaves_the_old_file_and_no_other(writer, tmp_path, number):
    writer.send_signal(number)
    assert writer.wait() == -number
    assert texts(tmp_path) == {"a": "old"}


def test_what_a_killed_writer_leaves_is_removed(writer, tmp_path):
    writer.kill()
    writer.wait()
    remove_abandoned(tmp_path)
    assert texts(tmp_path) == {"a": "old"}


def test_a_live_writers_file_is_not_removed(writer, tmp_path):
    remove_abandoned(tmp_path)
    writer.stdin.close()
    assert writer.wait() == 0
    assert texts(tmp_path) == {"a": "new", "b": ""}


@pytest.mark.parametrize("limit", [100, 20_000, 600_000])
@pytest.mark.parametrize("name", ["a.laz", "a.las", "a.ply", "a.csv.gz", "a.npz"])
def test_a_full_disk_is_named_and_loses_nothing(rng, tmp_path, name, limit):
    cloud = io.PointCloud(rng.random((80_000, 3)))
    (path := tmp_path / name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(ValueError, match=f"^cannot write .*{name}: File too large$"):
            io.write(path, cloud)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert texts(tmp_path) == {name: "old"}
    io.write(path, cloud)
    assert len(io.read(path)) == len(cloud)


def copy_and_count(path):
    io.write(path, io.read(path))
    return len(io.read(path))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_laz_works_in_a_process_forked_after_its_first_use(rng, tmp_path):
    io.write(path := tmp_path / "a.laz", io.PointCloud(rng.random((120_000, 3))))
    assert copy_and_count(path) == 120_000
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(copy_and_count, [path]).get(timeout=60) == 120_000
