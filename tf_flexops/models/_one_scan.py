"""Keeps Keras from cutting a scan into batches, each of which would pass for a scan."""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class OneScanModel(keras.Model):
    """Arrays given to `predict`, `evaluate` or `fit` are one scan, whatever `batch_size` is.

    They also stay float64 on the way. Each element of a dataset is one scan.
    """

    def predict(self, x: Any, batch_size: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().predict(_whole(x) if _is_arrays(x) else x, batch_size, *args, **kwargs)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: Any = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if _is_arrays(x):
            x, y, sample_weight = _whole(x, y, sample_weight), None, None
        return super().evaluate(x, y, batch_size, verbose, sample_weight, *args, **kwargs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        if _is_arrays(given.get("x")):
            if given.get("validation_split"):
                raise ValueError("validation_split would cut the scan in two; give validation_data")
            given["x"] = _whole(given["x"], given.pop("y", None), given.pop("sample_weight", None))
            given["shuffle"] = False
        held_out = given.get("validation_data")
        if isinstance(held_out, list | tuple) and _is_arrays(held_out[0]):
            given["validation_data"] = _whole(*held_out)
        return super().fit(**given)


def _is_arrays(x: Any) -> bool:
    return isinstance(x, list | tuple)


def _whole(x: Any, y: Any = None, sample_weight: Any = None) -> tf.data.Dataset:
    labels = (np.asarray(part) for part in (y, sample_weight) if part is not None)
    return tf.data.Dataset.from_tensors((tuple(map(np.asarray, x)), *labels))
