"""Runs the models saved in a folder on its inputs, in a process that has not made them."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


def main(folder, library):
    # A SavedModel needs only the op library.
    tf.load_op_library(library)
    for path in folder.glob("*.exported"):
        loaded = tf.saved_model.load(path)  # owns the variables
        run(loaded.serve, path)
    import tf_flexops  # noqa: F401

    for path in folder.glob("*.keras"):
        run(keras.saving.load_model(path), path)


def run(model, path):
    with np.load(path.with_suffix(".npz")) as inputs:
        outputs = model({name: tf.constant(value) for name, value in inputs.items()})
    for i, output in enumerate(tf.nest.flatten(outputs)):
        np.save(f"{path}.{i}.npy", output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
