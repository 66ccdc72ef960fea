"""What every layer of the package shares."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_flexops._library import xla_serves_visible_devices
from tf_flexops.layers._symbols import trace_outputs

Shape: TypeAlias = tuple[int | None, ...]

serializable = keras.saving.register_keras_serializable(package="tf_flexops")


class FlexopsLayer(keras.layers.Layer):
    """A layer that never narrows positions and tells Keras where XLA can compile it."""

    def __init__(self, **kwargs: Any) -> None:
        if kwargs.pop("autocast", False):
            raise ValueError("autocast must be False, or Keras would narrow positions; got True")
        super().__init__(autocast=False, **kwargs)

    @property
    def supports_jit(self) -> bool:
        # Keras asks in `compile`, and the visible devices may have changed by then.
        return self._allows_jit and xla_serves_visible_devices()

    @supports_jit.setter
    def supports_jit(self, allowed: bool) -> None:
        self._allows_jit = allowed

    def build(self, input_shape: Any) -> None:
        """Most layers have no weights."""

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        # Tracing `call` applies the ops' own shape checks and gives the true output types.
        return trace_outputs(self, *args, **kwargs)

    def to_compute_type(self, features: tf.Tensor) -> tf.Tensor:
        """Does for features what `autocast` would do for every float input."""
        return tf.cast(features, self.compute_dtype) if features.dtype.is_floating else features

    def unpack(self, inputs: Any, *names: str, optional: str | None = None) -> list[Any]:
        """Returns the tensors (or shapes) in `inputs`, with None for an absent optional one."""
        items = list(inputs) if _is_list(inputs) else [inputs]
        if len(items) == len(names):
            return [*items, None] if optional else items
        if optional and len(items) == len(names) + 1:
            return items
        expected = f"[{', '.join(names)}]" + (
            f", optionally with {optional} last" if optional else ""
        )
        raise ValueError(f"{type(self).__name__} takes {expected}, got {len(items)} input(s)")


def count_clouds(row_splits_shape: Shape) -> int | None:
    return None if row_splits_shape[0] is None else row_splits_shape[0] - 1


def _is_list(inputs: Any) -> bool:
    """Tells a list of tensors or shapes from one tensor or shape."""
    return isinstance(inputs, Sequence) and not all(isinstance(x, int | None) for x in inputs)
