"""Makes the pickled calls in one file, and pickles the instruction set and results into another."""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tests.fuzz import execute
from tests.fuzz.draws import Empty
from tf_flexops._library import raw_ops


def results_of(call):
    # From NumPy arrays alone: tf.zeros can die of an illegal instruction on the emulated CPU.
    tensors = {
        name: tf.constant(np.zeros(*value) if isinstance(value, Empty) else value)
        for name, value in call.inputs.items()
    }
    return [output.numpy() for output in execute.run(raw_ops, call, tensors)]


if __name__ == "__main__":
    calls = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps((fx.simd_level(), [*map(results_of, calls)])))
