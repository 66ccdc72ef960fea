"""Checkpoints: what they restore, which are refused, and what a stopped run may replace."""

import itertools
import json
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.segmentation.helpers import write_tile
from tests.segmentation.runs import files_of_at_most
from tf_flexops.segmentation import Crops, checkpoints, course, fitting, load, train
from tf_flexops.segmentation.progress import Progress

OPTIONS = {"classes": [2, 5, 40], "generated": 0, "steps": 9, "verbose": False}


class Run:
    """Stands in for the network's step and for the clock, which moves only with the steps."""

    def __init__(self, patch):
        self.now, self.rates, self.stop_at, self.kept = 0.0, [], None, []
        patch.setattr(course, "VoxelSegmenter", partial(course.VoxelSegmenter, widths=(8,)))
        patch.setattr(course.Course, "validate", lambda _: 0.5)
        patch.setattr(fitting, "training_step", lambda *_: self.step)
        patch.setattr(fitting, "_next_batch", lambda stream: ([], stream.state()))
        patch.setattr(fitting, "time", self)
        patch.setattr(Progress, "advance", lambda _, step, *__: self.look(step))

    def monotonic(self):
        return self.now

    def step(self, _, rate):
        self.now += 7
        self.rates.append(float(rate))
        if len(self.rates) == self.stop_at:
            signal.raise_signal(signal.SIGINT)
        return tf.constant(1.0)

    def look(self, step):
        path = Path("m.checkpoint")
        self.kept.append((step, checkpoints.read(path).position.step if path.exists() else 0))

    def stop(self, after, inputs="a.las", **options):
        self.stop_at = len(self.rates) + after
        with pytest.raises(KeyboardInterrupt):
            train(inputs, "m.keras", **OPTIONS | options)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        write_tile(f"{name}.las", 300, seed)
    return Run(monkeypatch)


def written():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.suffix != ".las"}


def test_a_stream_of_crops_goes_on_from_its_state(scene):
    lesson = Crops(scene, points=256, generated=0.3)._course
    stream = lesson.crops()
    for count in (0, 5, 40):
        list(itertools.islice(stream, count))
        state = json.dumps(stream.state())
        expected = list(itertools.islice(stream, 12))
        stream = lesson.crops(1)
        stream.restore(json.loads(state))
        for crop, other in zip(expected, stream, strict=False):
            for left, right in zip(crop, other, strict=True):
                assert_array_equal(left, right)


def test_a_checkpoint_is_never_a_minute_old(run):
    train("a.las", "m.keras", **OPTIONS | {"steps": 40})
    assert max(7 * (step - kept) for step, kept in run.kept) <= 60
    assert len({kept for _, kept in run.kept}) < 12
    assert list(written()) == ["m.keras"]


def test_a_run_by_the_clock_goes_on_with_its_schedule_and_the_time_that_is_left(run):
    options = {"steps": None, "minutes": 10}
    train("a.las", None, **OPTIONS | options)
    unbroken, run.rates = run.rates, []
    run.stop(70, **options)
    run.now += 1e5
    train("a.las", "m.keras", resume=True, **OPTIONS | options)
    assert abs(len(run.rates) - len(unbroken)) <= 1
    assert run.rates[:80] == pytest.approx(unbroken[:80], abs=2e-4)
    assert run.rates[79] < run.rates[69] < max(run.rates)


def test_a_checkpoint_of_another_run_is_refused_with_the_cause(run):
    both = ["a.las", "b.las"]
    run.stop(3, both)
    before = written()
    for inputs, options, cause in [
        (both, {"steps": 10}, "it has --steps 9, and this run has --steps 10"),
        (both, {"steps": None}, "it has --steps 9, and this run has no --steps"),
        (both, {"seed": 1}, "it has --seed 0, and this run has --seed 1"),
        (both, {"classes": [2, 5]}, "it has --classes 2,5,40, and this run has --classes 2,5"),
        (both, {"map": {64: (2, 5)}}, r"it has no --map, and this run has --map 64:2\+5"),
        (both, {"init": "builtin"}, "it has no --init, and this run has --init"),
        (both, {"mark_noise": True}, "this run has --mark-noise"),
        (both, {"validate": "c.las"}, "this run is validated on c.las, and it was not"),
        (["a.las"], {}, "it trained on b.las, and this run does not"),
        ([*both, "c.las"], {}, "this run is trained on c.las, and it was not"),
        (both[::-1], {}, "the same inputs in another order"),
    ]:
        with pytest.raises(ValueError, match=f"cannot resume from m.checkpoint: .*{cause}"):
            train(inputs, "m.keras", resume=True, **OPTIONS | options)
    shutil.copy("b.las", "moved.las")
    write_tile("b.las", 300, seed=9)
    with pytest.raises(ValueError, match=r"it trained on b\.las with other points"):
        train(both, "m.keras", resume=True, **OPTIONS)
    assert written() == before
    train(["a.las", "moved.las"], "m.keras", resume=True, **OPTIONS | {"classes": (40, 5, 2)})
    assert len(run.rates) == 9


def test_a_damaged_or_foreign_checkpoint_is_refused(run, monkeypatch):
    run.stop(1)
    whole = written()["m.checkpoint"]
    with monkeypatch.context() as patch:
        earlier = checkpoints.read(Path("m.checkpoint"))
        patch.setattr(checkpoints, "VERSION", 2)
        newer = earlier.encode()
    for content, message in [
        (whole[:-100], "is damaged: it is cut short"),
        (whole[:400] + bytes([whole[400] ^ 1]) + whole[401:], "is damaged"),
        (b"notes", "is not a checkpoint"),
        (written()["m.keras"], "is not a checkpoint"),
        (newer, "is a checkpoint of format 2"),
    ]:
        Path("m.checkpoint").write_bytes(content)
        with pytest.raises(ValueError, match=f"m.checkpoint {message}"):
            train("a.las", "m.keras", resume=True, **OPTIONS)


def test_resuming_without_a_checkpoint_starts_and_says_so(run, capsys):
    train("a.las", "m.keras", resume=True, **OPTIONS | {"verbose": True})
    assert "There is no checkpoint m.checkpoint, so this run starts" in capsys.readouterr().out
    with pytest.raises(ValueError, match="resume needs out"):
        train("a.las", None, resume=True)


def test_a_new_run_moves_a_checkpoint_aside_and_keeps_a_stopped_model(run):
    run.stop(5)
    before = written()
    with pytest.warns(UserWarning, match="checkpoint|older model") as caught:
        run.stop(2)
    assert "an earlier one is now m.checkpoint.1" in str(caught[0].message)
    assert "to m.stopped.keras" in str(caught[1].message)
    after = written()
    assert (after["m.checkpoint.1"], after["m.keras"]) == (
        before["m.checkpoint"],
        before["m.keras"],
    )


def test_a_stopped_run_leaves_an_older_model_and_a_finished_one_replaces_it(run, capsys):
    train("b.las", "m.keras", **OPTIONS)
    good = written()["m.keras"]
    for steps in (2, 4):
        run.stop(2, resume=True, verbose=True, init="m.keras")
        text = capsys.readouterr().out
        assert "Wrote the best model so far to m.stopped.keras" in text
        assert "The older model is still in m.keras." in text
        assert f"goes on from step {steps} in m.checkpoint" in text
        assert load("m.stopped.keras").provenance["steps"] == steps
        assert written()["m.keras"] == good
    train("a.las", "m.keras", resume=True, init="m.keras", **OPTIONS)
    assert load("m.keras").provenance["fine_tuned"]
    assert sorted(written()) == ["m.keras", "m.stopped.keras"]


def test_a_full_disk_ends_no_run_and_keeps_the_last_checkpoint(run):
    run.stop(3)
    before = written()
    with (
        files_of_at_most(min(map(len, before.values())) - 2000),
        pytest.warns(UserWarning, match="cannot write m.checkpoint: File too large") as caught,
        pytest.raises(ValueError, match=r"cannot write m\.keras: File too large.* from step 3 in"),
    ):
        train("a.las", "m.keras", resume=True, **OPTIONS)
    assert (len(caught), len(run.rates), written()) == (1, 9, before)
    assert train("a.las", "m.keras", resume=True, **OPTIONS).provenance["steps"] == 9
    assert list(written()) == ["m.keras"]
