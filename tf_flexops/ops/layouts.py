"""Reordering the axes of filters and feature maps."""

from typing import Any

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_tensor

_CANONICAL_LAYOUTS = ("OHWI", "HWCM", "NHWC")
_TYPES = (*FLOAT_TYPES, tf.int32, tf.int8, tf.uint8)


@layer_instead("fx.layers.FilterEncode")
def filter_encode(x: TensorLike, layout: str) -> tf.Tensor:
    """Reorders the four axes of a filter or a feature map into their canonical order.

    The canonical orders are OHWI for a filter (output channels, height, width, input channels),
    HWCM for a depthwise filter (M is the channel multiplier), and NHWC for a feature map. The
    axes are only transposed, and none is flipped.

    Args:
        x: Of rank 4, and of any float type, int32, int8 or uint8.
        layout: The axes of `x`, such as `"OIHW"`. It is a permutation of one of the canonical
            orders, in either letter case.

    Returns:
        The values of `x` in canonical order. They are differentiable.

    Example:

    >>> fx.filter_encode(tf.zeros((8, 4, 3, 2)), "OIHW").shape
    TensorShape([8, 3, 2, 4])
    """
    return _permute(x, *check_layout(layout))


@layer_instead("fx.layers.FilterDecode")
def filter_decode(x: TensorLike, layout: str) -> tf.Tensor:
    """Reorders the four axes of a filter or a feature map from their canonical order into another.

    It undoes `fx.filter_encode`, which describes the canonical orders.

    Args:
        x: Of rank 4 and in canonical order, and of any float type, int32, int8 or uint8.
        layout: The axes of the result, such as `"HWIO"`. It is a permutation of OHWI, HWCM or NHWC,
            in either letter case.

    Returns:
        The values of `x` in the order of `layout`. They are differentiable.

    Example:

    >>> fx.filter_decode(tf.zeros((8, 3, 2, 4)), "HWIO").shape
    TensorShape([3, 2, 4, 8])
    """
    return _permute(x, *reversed(check_layout(layout)))


def check_layout(layout: Any) -> tuple[str, str]:
    """Returns the layout in capitals, and its family's canonical order."""
    if not isinstance(layout, str):
        raise TypeError(f"layout must be a string such as 'OIHW', got {layout!r}")
    for canonical in _CANONICAL_LAYOUTS:
        if layout.isascii() and sorted(layout.upper()) == sorted(canonical):
            return layout.upper(), canonical
    raise ValueError(
        "layout must be a permutation of OHWI (a filter), HWCM (a depthwise filter) or NHWC (a "
        f"feature map), with each letter once, got {layout!r}"
    )


def _permute(x: TensorLike, layout: str, output_layout: str) -> tf.Tensor:
    x = as_tensor("x", x)
    if x.dtype not in _TYPES:
        raise TypeError(f"x must be of a float type, int32, int8 or uint8, got {x.dtype.name}")
    with shape_errors():
        return raw_ops.flexops_permute(x, layout=layout, output_layout=output_layout)


@gradient_of("Flexops>Permute")
def _permute_gradient(op: Op) -> Gradients:
    back = {"layout": op.attribute("output_layout"), "output_layout": op.attribute("layout")}
    return {"x": raw_ops.flexops_permute(op.upstream.output, **back)}
