"""Prints by how many bytes malloc's heap grows over 10,000 calls, and over some refusals."""

import contextlib
import ctypes
import gc
import itertools
import json
import time

import tensorflow as tf

from tests.fuzz import execute
from tests.fuzz.calls import valid_calls
from tf_flexops._library import raw_ops

REFUSALS = 100


def heap_bytes():
    class Info(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    gc.collect()
    time.sleep(0.5)  # helpers that start after their loop is over still hold a little
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    fields = mallinfo2().fields
    return fields[4] + fields[7]  # hblkhd and uordblks


def growth(work, rounds):
    before = heap_bytes()
    for _ in range(rounds):
        work()
    return heap_bytes() - before


def main():
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(3)
    # The large calls use the thread pool.
    calls = valid_calls(18) + valid_calls(1, "large")
    turns = itertools.cycle([(call, execute.tensors_of(call)) for call in calls])
    features, neighbors = tf.ones((1, 256)), tf.ones((256, 1), tf.int32)

    def refuse():
        """After the output has been allocated."""
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            raw_ops.flexops_flex_pool(features, neighbors, [])

    def call_next():
        execute.run(raw_ops, *next(turns))

    growth(call_next, 2 * len(calls))  # fills TensorFlow's caches
    kept = []
    figures = {
        "each 1,000 calls": [growth(call_next, 1000) for _ in range(10)],
        "each refusal": growth(refuse, REFUSALS) / REFUSALS,
        "planted": growth(lambda: kept.append(tf.ones(2**18)), 1),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
