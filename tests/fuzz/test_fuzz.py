"""A slice of `make fuzz`, on the normal library. The recipes are in tests/descriptions."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.fuzz import execute
from tests.fuzz.calls import OPS, make_call
from tests.fuzz.supervisor import FRESH_BYTE, fuzz


def test_no_call_crashes_and_most_reach_a_kernel():
    count = 60 * len(OPS)
    report = fuzz(fx.library_path(), seed=1, first=0, count=count)
    assert not report.faults, "\n".join(report.faults)
    assert report.total()["calls"] == count
    assert 2 * report.total()["non-empty results"] >= count
    assert report.starved_ops() == []


def test_a_call_follows_from_its_seed_and_number():
    def contents(seed, number):
        call = make_call(seed, number)
        arrays = [x.tobytes() for x in call.inputs.values() if isinstance(x, np.ndarray)]
        return str(call), arrays

    forwards = [contents(3, number) for number in range(100)]
    assert forwards[::-1] == [contents(3, number) for number in reversed(range(100))]
    assert forwards != [contents(4, number) for number in range(100)]


HANGS_AT_7 = """
import sys
from tests.fuzz import execute, worker
def check(ops, call):
    while call.op == "{op}": pass
    return []
execute.check, worker.CPU_SECONDS = check, 0.3
worker.main(sys.argv[1], *map(int, sys.argv[2:]))
"""
ABORTS_AT_7 = """
import os, sys
for number in range(*map(int, sys.argv[3:])):
    print(number, flush=True)
    if number == 7: os.abort()
    print(f"{number},calls")
"""


@pytest.mark.parametrize(
    ("script", "count", "ending"),
    [(HANGS_AT_7.format(op=OPS[7]), 3, "hung"), (ABORTS_AT_7, 10, "died of SIGABRT")],
    ids=["hang", "abort"],
)
def test_a_fault_is_reported_with_its_number(script, count, ending):
    report = fuzz(fx.library_path(), seed=2, first=5, count=count, worker=("-c", script))
    [fault] = report.faults
    assert fault.startswith(f"Call 7 of seed 2 {ending}. Replay it with --seed 2 --first 7 ")
    assert report.total()["calls"] == count - 1


def test_an_unwritten_output_is_a_fault():
    call = make_call(0, 0)
    fresh = np.frombuffer(bytes(4) + bytes([FRESH_BYTE] * 4), np.float32)
    with pytest.raises(AssertionError, match="never written"):
        execute.check(SimpleNamespace(**{call.op: lambda **_: tf.constant(fresh)}), call)
