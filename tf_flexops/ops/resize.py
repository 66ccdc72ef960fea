"""Resizing range images and bird's-eye maps."""

from typing import Any

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._options import check_choice, check_flag
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_integers, as_tensor

METHODS = ("nearest", "bilinear", "bicubic")
COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
NEAREST_MODES = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
DATA_FORMATS = ("channels_last", "channels_first")

_CHOICES = {
    "method": METHODS,
    "coordinate_mode": COORDINATE_MODES,
    "nearest_mode": NEAREST_MODES,
    "data_format": DATA_FORMATS,
}
_FLAGS = ("antialias", "exclude_outside")


def check_attributes(size: Any, scales: Any, **attributes: Any) -> dict[str, Any]:
    """Checks the modes and flags, and returns them as plain Python values."""
    if (size is None) == (scales is None):
        given = "neither" if size is None else "both"
        raise ValueError(f"exactly one of size and scales must be given, got {given}")
    for name, choices in _CHOICES.items():
        check_choice(name, attributes[name], choices)
    for name in _FLAGS:
        attributes[name] = check_flag(name, attributes[name])
    if attributes["antialias"] and attributes["method"] == "nearest":
        raise ValueError("antialias needs method 'bilinear' or 'bicubic', got 'nearest'")
    return attributes


def _as_numbers(name: str, value: TensorLike, hint: tf.DType) -> tf.Tensor:
    try:
        return as_tensor(name, value, hint)
    except OverflowError:
        raise ValueError(f"{name} must fit in {hint.name}, got {value}") from None


def _as_float64(name: str, value: TensorLike) -> tf.Tensor:
    tensor = _as_numbers(name, value, tf.float64)
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer):
        raise TypeError(f"{name} must be real, got {tensor.dtype.name}")
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float64)


def _as_size(size: TensorLike) -> tf.Tensor:
    tensor = _as_numbers("size", size, tf.int64)
    # With a GPU, casting int32 would take it to the device and back.
    return tensor if tensor.dtype == tf.int32 else as_integers("size", tensor, tf.int64)


@layer_instead("fx.layers.Resize")
def resize(
    images: TensorLike,
    size: TensorLike | None = None,
    *,
    scales: TensorLike | None = None,
    method: str = "bilinear",
    coordinate_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_ceil",
    cubic_coeff: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    offsets: TensorLike | None = None,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Resizes a batch of images, such as range images or bird's-eye maps.

    It has the modes of ONNX's Resize, which cover those of TensorFlow and PyTorch. By default it
    does what `tf.image.resize` does by default. Give either `size` or `scales`.

    Args:
        images: `[B, H, W, C]`, or `[B, C, H, W]` with channels first. They are floats, and with
            `method="nearest"` may also be integers or booleans.
        size: The height and width of the result.
        scales: Factors for the height and width. A length becomes `floor(length * scale)`, computed
            in float64.
        method: `"nearest"`, `"bilinear"` or `"bicubic"`.
        coordinate_mode: Where a pixel of the result lies in the source: `"half_pixel"`,
            `"half_pixel_symmetric"`, `"pytorch_half_pixel"`, `"align_corners"`, `"asymmetric"` or
            `"tf_half_pixel_for_nn"`.
        nearest_mode: How `"nearest"` rounds that place: `"floor"`, `"ceil"`, `"round_prefer_floor"`
            or `"round_prefer_ceil"`.
        cubic_coeff: The parameter of the bicubic filter.
        antialias: Whether to widen the filter along an axis that shrinks. `"nearest"` has no filter
            to widen, and refuses this.
        exclude_outside: Whether pixels beyond the edge get no weight. Otherwise they have the value
            at the edge.
        offsets: Two numbers, for the height and width, which are added to the place in the source.
        data_format: `"channels_last"` or `"channels_first"`.

    Returns:
        Images of the same type and layout. They are differentiable in `images`.

    Example:

    >>> image = np.float32([0, 10]).reshape(1, 1, 2, 1)
    >>> fx.resize(image, (1, 4)).numpy().ravel().tolist()
    [0.0, 2.5, 7.5, 10.0]
    """
    attributes = check_attributes(
        size,
        scales,
        method=method,
        coordinate_mode=coordinate_mode,
        nearest_mode=nearest_mode,
        antialias=antialias,
        exclude_outside=exclude_outside,
        data_format=data_format,
    )
    images = as_tensor("images", images, None if method == "nearest" else tf.float32)
    dtype = images.dtype
    if dtype not in FLOAT_TYPES:
        if not (dtype.is_integer or dtype.is_bool):
            raise TypeError(f"images must be floats, integers or booleans, got {dtype.name}")
        if method != "nearest":
            raise TypeError(f"images must be floats unless method is 'nearest', got {dtype.name}")
    by_scales = size is None
    size = _as_size((0, 0) if by_scales else size)
    with shape_errors():
        output = raw_ops.flexops_resize(
            images,
            size,
            _as_float64("scales", scales if by_scales else (0, 0)),
            _as_float64("offsets", (0, 0) if offsets is None else offsets),
            _as_float64("cubic_coeff", cubic_coeff),
            by_scales=by_scales,
            **attributes,
        )
    if not (by_scales or tf.executing_eagerly()):
        # The library's rule sees `size` only if both lengths are constant.
        known = tf.get_static_value(size, partial=True)
        if known is not None:
            lengths = [None if length is None or length < 1 else length for length in known]
            first = data_format == "channels_first"
            output.set_shape([None, None, *lengths] if first else [None, *lengths, None])
    return output


def _shared_arguments(op: Op) -> dict[str, Any]:
    """What the resize and its transpose both take."""
    inputs = {
        name: getattr(op.inputs, name) for name in ("size", "scales", "offsets", "cubic_coeff")
    }
    return inputs | op.attributes("by_scales", *_CHOICES, *_FLAGS)


@gradient_of("Flexops>Resize")
def _resize_gradient(op: Op) -> Gradients:
    images = op.inputs.images
    if not images.dtype.is_floating:
        return {}
    images_grad = raw_ops.flexops_resize_grad(
        op.upstream.output, images_shape=tf.shape(images, tf.int64), **_shared_arguments(op)
    )
    images_grad.set_shape(images.shape)
    return {"images": images_grad}


@gradient_of("Flexops>ResizeGrad")
def _resize_grad_gradient(op: Op) -> Gradients:
    """Both ops are linear, and each is the other's transpose."""
    return {"output_grad": raw_ops.flexops_resize(op.upstream.images_grad, **_shared_arguments(op))}
