"""Prints a digest of every op's result and gradients, given a number of threads."""

import hashlib
import json
import os
import sys
from functools import partial

import numpy as np
import tensorflow as tf

from tests.backends import present
from tests.helpers import SIMD_LEVELS, normal
from tests.ops.cases import CASES


def digest(name):
    rng = np.random.default_rng(0)
    # Large enough for several tasks in every kernel, and for a parallel inversion of the lists.
    calls = CASES[name]
    inputs = calls.inputs(rng, calls.case.large, "float32")
    for key in inputs.keys() & {"neighbors", "indices"}:
        inputs[key] = np.where(inputs[key] < 0, inputs[key], inputs[key] // 8)
    results = calls.results_and_gradients(inputs, partial(normal, rng))
    return [hashlib.sha256(x.numpy().tobytes()).hexdigest() for x in results]


def main(threads):
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.set_visible_devices([], "GPU")
    digests = {}
    for level in present(*SIMD_LEVELS):
        os.environ["FLEXOPS_SIMD"] = level
        digests[level] = {name: digest(name) for name in CASES}
    print(json.dumps(digests))


if __name__ == "__main__":
    main(int(sys.argv[1]))
