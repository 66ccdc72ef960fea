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
    """Computes running sums along an axis.

    It works as `fx.cumsum` does. The values keep their type under every dtype policy, since they
    may be positions or counts.

    Args:
        axis: The axis along which to sum. The batch axis is axis 0.
        exclusive: Whether to leave each value out of its own sum.
        reverse: Whether to sum from the end.

    Call arguments:
        inputs: The values.
        row_splits: Row splits that divide the axis into parts. The sum starts again in each part.

    Input shape:
        Any shape that has the axis. The input may be a `tf.RaggedTensor` `[B, None, ...]`, in which
        axes 0 and 1 both mean a sum along each cloud.

    Output shape:
        The shape of the input. The output is ragged if the input is.

    Example:

    >>> fx.layers.Cumsum(axis=1)(np.array([[1, 2, 3], [4, 5, 6]])).numpy().tolist()
    [[1, 3, 6], [4, 9, 15]]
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
    """Encodes integer labels as one-hot vectors.

    It works as `fx.one_hot` does, so the label -1 gives a vector of nothing but `off_value`. The
    output has the layer's compute type. Set that with the keyword `dtype`, which may also be an
    integer type or `"bool"`.

    Args:
        depth: The number of classes.
        on_value: The value at a label's own class.
        off_value: The value at the other classes.
        axis: The axis of the output that holds the classes. The batch axis is axis 0.

    Input shape:
        Integers of any shape. The input may be a `tf.RaggedTensor`.

    Output shape:
        The shape of the input, with a new axis of length `depth` at `axis`. The output is ragged if
        the input is.

    Example:

    >>> fx.layers.OneHot(3)(np.array([2, 0, -1])).numpy().tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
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
    """Reorders the axes of a filter or a feature map into canonical order.

    It works as `fx.filter_encode` does. The canonical order is `OHWI` for a filter, `HWCM` for a
    depthwise filter and `NHWC` for a feature map. The values keep their type.

    Args:
        layout: The letters of the input's four axes, in their order, such as `"OIHW"` or `"NCHW"`.
            It must be a permutation of one of the canonical orders. The batch axis counts as one.

    Input shape:
        A tensor of rank 4, with its axes in the order of `layout`.

    Output shape:
        A tensor of rank 4, with its axes in canonical order.

    Example:

    >>> print(fx.layers.FilterEncode("NCHW")(tf.zeros((8, 3, 32, 64))).shape)
    (8, 32, 64, 3)
    """

    def call(self, inputs: Any) -> tf.Tensor:
        [x] = self.unpack(inputs, "x")
        return filter_encode(x, self.layout)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._reordered(input_shape, self.layout, self._canonical)


@serializable
class FilterDecode(_Layout):
    """Reorders the axes of a filter or a feature map from canonical order into another.

    This is the reverse of `FilterEncode`, and it works as `fx.filter_decode` does. The canonical
    order is `OHWI` for a filter, `HWCM` for a depthwise filter and `NHWC` for a feature map. The
    values keep their type.

    Args:
        layout: The letters of the output's four axes, in their order, such as `"OIHW"` or `"NCHW"`.
            It must be a permutation of one of the canonical orders. The batch axis counts as one.

    Input shape:
        A tensor of rank 4, with its axes in canonical order.

    Output shape:
        A tensor of rank 4, with its axes in the order of `layout`.

    Example:

    >>> print(fx.layers.FilterDecode("NCHW")(tf.zeros((8, 32, 64, 3))).shape)
    (8, 3, 32, 64)
    """

    def call(self, inputs: Any) -> tf.Tensor:
        [x] = self.unpack(inputs, "x")
        return filter_decode(x, self.layout)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return self._reordered(input_shape, self._canonical, self.layout)
