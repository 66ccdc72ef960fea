"""Real signals, closed pipes and a closed terminal lose nothing of a training run."""

import os
import pty
import signal

import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.segmentation.helpers import write_tile
from tests.segmentation.runs import finish, run, start
from tf_flexops.segmentation import checkpoints, interrupts

TRAIN = "train a.las --classes 2,5,40 --out m.keras"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def read_up_to(text, lines):
    assert any(text in line for line in lines)


def test_a_killed_and_resumed_run_ends_as_an_unbroken_one_whose_reader_left(tmp_path):
    line, folders = f"{TRAIN} --steps 30", [tmp_path / "unbroken", tmp_path / "broken"]
    for folder in folders:
        folder.mkdir()
        write_tile(folder / "a.las", 8000, side=30)
    with start(line, folders[0]) as unbroken:
        unbroken.stdout.close()  # as `| head` does
        assert run(line, folders[1], signal_at=(17, signal.SIGKILL))[0] == -signal.SIGKILL
        assert names_in(folders[1]) == ["a.las", "m.checkpoint"]
        code, out, err = run(f"{line} --resume", folders[1])
        assert finish(unbroken)[::2] == (code, err) == (0, "")
    assert "Going on from step 16." in out
    assert "Generated scenes" in out
    assert list(map(names_in, folders)) == [["a.las", "m.keras"]] * 2
    first, second = (fx.segmentation.load(folder / "m.keras") for folder in folders)
    assert first.provenance == second.provenance
    for left, right in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(left, right)


def check_stopped(process, folder):
    assert finish(process)[::2] == (130, "")
    assert names_in(folder) == ["a.las", "m.checkpoint", "m.keras"]
    steps = fx.segmentation.load(folder / "m.keras").provenance["steps"]
    assert steps == checkpoints.read(folder / "m.checkpoint").position.step


def test_a_closed_terminal_keeps_the_model_so_far(tmp_path):
    write_tile(tmp_path / "a.las", 900)
    window, terminal = pty.openpty()
    with start(TRAIN, tmp_path, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(window, errors="replace") as screen:
            read_up_to("step 2", screen)  # in the bar, which goes on drawing
        for _ in range(2):  # from the shell, and from the system
            process.send_signal(signal.SIGHUP)
        check_stopped(process, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_ends_the_reader_too_keeps_the_model_so_far(tmp_path, number):
    write_tile(tmp_path / "a.las", 900)
    with start(TRAIN, tmp_path) as process:
        read_up_to("validation IoU", process.stdout)
        process.stdout.close()
        process.send_signal(number)
        check_stopped(process, tmp_path)


def test_a_hang_up_stays_ignored_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interrupts.caught_signals() as caught:
            for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
                signal.raise_signal(number)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert caught == [signal.SIGTERM, signal.SIGINT]
