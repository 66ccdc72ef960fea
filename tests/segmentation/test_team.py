"""Training on two logical devices, and on two worker processes that talk over loopback."""

import contextlib
import json
import re
import signal
import socket
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.segmentation.helpers import write_tile
from tests.segmentation.runs import finish, run, start
from tf_flexops.segmentation import checkpoints, course, fitting, team
from tf_flexops.segmentation.loss import segmentation_loss

TRAIN = "train a.las --classes 2,5,40 --generated 0 --out m.keras"


@pytest.fixture
def machines(tmp_path):
    """Each worker has a folder of its own, as if they shared no disk."""
    folders = [tmp_path / name for name in ("chief", "other")]
    for folder in folders:
        folder.mkdir()
        write_tile(folder / "a.las", 900)
    return folders


def on_both(machines, lines, signal_at=(None, None)):
    with socket.socket() as first, socket.socket() as second:
        for free in (first, second):
            free.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    lines = [lines] * 2 if isinstance(lines, str) else lines
    with contextlib.ExitStack() as stack:
        processes = []
        for index, folder in enumerate(machines):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            worker = start(lines[index], folder, signal_at=signal_at[index], cluster=config)
            processes.append(stack.enter_context(worker))
        return list(map(finish, processes))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("stopped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_workers_end_as_two_devices_do(machines, stopped):
    line = f"{TRAIN} --steps 8"
    if stopped:
        chief, other = on_both(machines, line, [None, (3, signal.SIGTERM)])
        assert (chief[0], other[0]) == (130, 130)
        position = checkpoints.read(machines[0] / "m.checkpoint").position
        assert position.step == 4
        assert position.streams[0]["rng"] != position.streams[1]["rng"]

    chief, other = on_both(machines, f"{line} --resume --log-dir logs")
    assert (chief[0], other[0], chief[2], other[2]) == (0, 0, "", "")
    assert "Sharing each step among 2 devices of 2 workers." in chief[1]
    assert ("Going on from step 4." in chief[1]) == stopped
    assert list(map(names_in, machines)) == [["a.las", "logs", "m.keras"], ["a.las"]]

    code, out, err = run(line, machines[1], cpus=2)
    assert (code, err) == (0, "")
    assert "Sharing each step among 2 devices." in out
    workers, devices = (fx.segmentation.load(folder / "m.keras") for folder in machines)
    for left, right in zip(workers.get_weights(), devices.get_weights(), strict=True):
        assert_allclose(left, right, atol=1e-6)


@pytest.mark.slow
def test_two_devices_follow_the_mean_of_their_gradients(machines, monkeypatch):
    run(f"{TRAIN} --steps 8", machines[0], cpus=2, signal_at=(2, signal.SIGKILL))
    state = checkpoints.read(machines[0] / "m.checkpoint").arrays
    assert state[0] == 1  # step

    seen = []
    monkeypatch.setattr(course, "VoxelSegmenter", partial(course.VoxelSegmenter, widths=(16,)))
    monkeypatch.setattr(
        fitting, "fit", lambda c, *_: seen.append(c) or fitting.Outcome(0, 0, False)
    )
    fx.segmentation.train(machines[0] / "a.las", None, classes=[2, 5, 40], generated=0)
    [same] = seen
    network, losses = same.model.segmenter, []
    with tf.GradientTape() as tape:
        for replica in (0, 1):
            (positions, features, labels), _ = fitting._next_batch(same.crops(replica))
            logits = network.label(tf.constant(positions), tf.constant(features))
            losses.append(
                segmentation_loss(logits, labels, np.eye(3, dtype="f"), same.label_weights)
            )
        mean = sum(losses) / 2
    gradients, _ = tf.clip_by_global_norm(tape.gradient(mean, network.trainable_variables), 1.0)
    momenta = state[1 + len(gradients) :]
    for gradient, momentum in zip(gradients, momenta, strict=False):
        assert_allclose(momentum, 0.1 * gradient, atol=1e-5)


@pytest.mark.slow
def test_the_clock_of_the_chief_ends_the_run_for_both(machines):
    chief, other = on_both(machines, [f"{TRAIN} --minutes 0.5", f"{TRAIN} --minutes 600"])
    assert (chief[0], other[0]) == (0, 0)
    assert list(map(names_in, machines)) == [["a.las", "m.keras"], ["a.las"]]


@pytest.mark.slow
@pytest.mark.parametrize("killed", [0, 1])
def test_a_killed_worker_ends_the_other_and_one_machine_can_go_on(machines, killed):
    kills = [(4, signal.SIGKILL) if index == killed else None for index in (0, 1)]
    results = on_both(machines, f"{TRAIN} --steps 8", kills)
    assert results[killed][0] == -signal.SIGKILL
    code, _, err = results[1 - killed]
    assert code == 1
    assert "lost contact with another worker; start all of them again with --resume" in err
    code, out, err = run(f"{TRAIN} --steps 8 --resume", machines[0])
    assert code == 0
    assert re.search("Going on from step [34]", out)
    assert "the number of devices was 2 and is now 1" in err


@pytest.mark.slow
def test_workers_with_other_inputs_all_say_so(machines):
    write_tile(machines[1] / "a.las", 900, seed=1)
    for code, _, err in on_both(machines, f"{TRAIN} --steps 2"):
        assert code == 1
        assert "all workers need the run of worker 0, but it trained on a.las with other" in err
    assert list(map(names_in, machines)) == [["a.las"], ["a.las"]]


def config(cluster, job="worker", index=0):
    return json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})


TWO = ["127.0.0.1:1", "127.0.0.1:2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", (0, 1)),
        ("{}", (0, 1)),
        (config({"worker": TWO[:1]}), (0, 1)),
        (config({"worker": TWO}, index=1), (1, 2)),
        (config({"worker": TWO[:1], "chief": TWO[1:]}), (1, 2)),
        (config({"worker": TWO[:1], "chief": TWO[1:]}, "chief"), (0, 2)),
    ],
)
def test_a_place_in_the_cluster(monkeypatch, text, expected):
    monkeypatch.setenv("TF_CONFIG", text)
    assert team._place_in_cluster() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'cluster': 1}", "must be JSON such as"),
        ("[]", "must be JSON such as"),
        (json.dumps({"cluster": {"worker": TWO}}), "must be JSON such as"),
        (config({"worker": TWO[0]}), "must be JSON such as"),
        (config({"worker": TWO[:1], "ps": TWO[1:]}), "only a chief and workers, but it has 'ps'"),
        (config({"worker": TWO}, index=2), "makes this worker 2, but its cluster has none"),
        (config({"worker": [TWO[0], "127.0.0.1"]}), "its own host:port, got '127.0.0.1'"),
        (config({"worker": TWO[:1] * 2}), "its own host:port"),
    ],
)
def test_a_wrong_tf_config_is_named(monkeypatch, scene, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ValueError, match=message):
        fx.segmentation.train(scene, None)
