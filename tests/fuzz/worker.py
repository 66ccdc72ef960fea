"""The process that makes the calls, and that dies of a fault. supervisor.py starts it."""

import ctypes
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.fuzz import execute
from tests.fuzz.calls import make_call
from tests.fuzz.supervisor import CPU_SECONDS, MEMORY_MB, WALL_SECONDS


def usable_levels(library):
    query, ok = ctypes.CDLL(library).flexops_simd_level, ctypes.c_bool()
    for level in ("baseline", "avx2", "avx512"):
        os.environ["FLEXOPS_SIMD"] = level
        query(ctypes.byref(ok))
        if ok:
            yield level


def check_the_sanitizer_sees_overruns(is_poisoned):
    """Inputs, outputs and scratch come from one allocator, and a pool would hide their ends."""
    for size in (3, 1001, 2**22 + 1):
        tensor = tf.fill([size], np.int8(1))
        end = np.asarray(memoryview(tensor)).ctypes.data + size
        assert not is_poisoned(ctypes.c_void_p(end - 1))
        assert is_poisoned(ctypes.c_void_p(end)), f"a tensor of {size} bytes is in a pool"


def limit_memory():
    """AddressSanitizer cannot run under this limit, and has an option in its place."""
    tf.function(lambda: tf.ones(2) + 1, autograph=False)()  # starts TensorFlow's threads
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (MEMORY_MB << 20),) * 2)


def main(library, seed, first, end):
    """Prints each call's number before it starts, and its outcome after it ends."""
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(3)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    ops = tf.load_op_library(library)
    levels = list(usable_levels(library))
    if is_poisoned := getattr(ctypes.CDLL(None), "__asan_address_is_poisoned", None):
        check_the_sanitizer_sees_overruns(is_poisoned)
    else:
        limit_memory()
    for number in range(first, end):
        print(number, flush=True)
        # Neither signal has a handler, so each ends the process even inside a kernel.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        call = make_call(seed, number)
        level = os.environ["FLEXOPS_SIMD"] = levels[int(call.level * len(levels))]
        outputs = execute.check(ops, call)
        facts = {
            "calls": True,
            "results": outputs,
            "non-empty results": any(output.shape.num_elements() for output in outputs),
            "traced": call.knowing,
            level: True,
        }
        print(number, *(name for name, true in facts.items() if true), sep=",")
    sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
