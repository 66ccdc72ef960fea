"""The layers for running sums, one-hot codes and axis orders."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_axis, check_flag
from tf_flexops.ops.cumsum import cumsum
from tf_flexops.ops.layouts import check_layout, filter_decode, filter_encode
from tf_flexops.ops.one_hot import check_depth, check_dtype, check_fits, one_hot


@serializable
class Cumsum(FlexopsLayer):
    """Sums along an axis, as `cumsum` does. Called on `x`, with the keyword `row_splits`.

    The values keep their type under every policy, since they may be positions or counts.

    Args:
        axis: along which to sum. The batch axis is 0.
        exclusive: leaves each value out of its own sum.
        reverse: sums from the end.
    """

    def __init__(
        self, axis: int = 0, exclusive: bool = False, reverse: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.axis = check_axis(axis)
        self.exclusive = check_flag("exclusive", exclusive)
        self.reverse = check_flag("reverse", reverse)

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> tf.Tensor:
        [x] = self.unpack(inputs, "x")
        return cumsum(
            x, self.axis, exclusive=self.exclusive, reverse=self.reverse, row_splits=row_splits
        )

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return tuple(*self.unpack(input_shape, "x"))

    def get_config(self) -> dict[str, Any]:
        own = {"axis": self.axis, "exclusive": self.exclusive, "reverse": self.reverse}
        return super().get_config() | own


@serializable
class OneHot(FlexopsLayer):
    """Encodes labels, as `one_hot` does. Called on `indices`.

    The result has the layer's compute type, which the keyword `dtype` sets; it may be an integer
    type or bool.

    Args:
        depth: the number of classes.
        on_value: the value of an index's own class.
        off_value: the value of the others.
        axis: where the result has its classes.
    """

    def __init__(
        self, depth: int, on_value: float = 1, off_value: float = 0, axis: int = -1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.depth = check_depth(depth)
        self.on_value = self._check_value("on_value", on_value)
        self.off_value = self._check_value("off_value", off_value)
        self.axis = check_axis(axis)

    def _check_value(self, name: str, value: Any) -> float:
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
        return np.asarray(check_fits(name, value, check_dtype(self.compute_dtype))).item()

    def call(self, inputs: Any) -> tf.Tensor:
        [indices] = self.unpack(inputs, "indices")
        values = {"on_value": self.on_value, "off_value": self.off_value}
        return one_hot(indices, self.depth, axis=self.axis, dtype=self.compute_dtype, **values)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        [shape] = self.unpack(input_shape, "indices")
        axis = self.axis + len(shape) + 1 if self.axis < 0 else self.axis
        return (*shape[:axis], self.depth, *shape[axis:])

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("depth", "on_value", "off_value", "axis")}
        return super().get_config() | own


class _Layout(FlexopsLayer):
    def __init__(self, layout: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout, self._canonical = check_layout(layout)

    def _reordered(self, input_shape: Any, layout: str, output_layout: str) -> Shape:
        [shape] = self.unpack(input_shape, "x")
        return tuple(shape[layout.index(letter)] for letter in output_layout)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layout": self.layout}


@serializable
class FilterEncode(_Layout):
    """Brings `x` into canonical order, as `filter_encode` does, and keeps its type.

    Args:
        layout: names all four axes of the input, the first too.
    """

    def call(self, inputs: Any) -> tf.Tensor:
        [x] = self.unpack(inputs, "x")
        return filter_encode(x, self.layout)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._reordered(input_shape, self.layout, self._canonical)


@serializable
class FilterDecode(_Layout):
    """Brings `x` out of canonical order, as `filter_decode` does, and keeps its type.

    Args:
        layout: names all four axes of the output, the first too.
    """

    def call(self, inputs: Any) -> tf.Tensor:
        [x] = self.unpack(inputs, "x")
        return filter_decode(x, self.layout)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._reordered(input_shape, self._canonical, self.layout)
