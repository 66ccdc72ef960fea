"""The layer that resizes images."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_number, check_positive_int
from tf_flexops.ops.resize import check_attributes, resize

Number = TypeVar("Number", int, float)

_OPTIONS = (
    "size",
    "scales",
    "method",
    "coordinate_mode",
    "nearest_mode",
    "cubic_coeff",
    "antialias",
    "exclude_outside",
    "offsets",
    "data_format",
)


def _check_finite(name: str, value: Any) -> float:
    number = check_number(name, value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {value}")
    return number


def _check_pair(
    name: str, pair: Any, check: Callable[[str, Any], Number]
) -> tuple[Number, Number] | None:
    if pair is None:
        return None
    try:
        height, width = pair
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be (height, width), got {pair!r}") from None
    return check(name, height), check(name, width)


@serializable
class Resize(FlexopsLayer):
    """Resizes a batch of images.

    It works as `fx.resize` does, which follows ONNX's Resize and has the defaults of
    `tf.image.resize`. The images keep their type under every dtype policy, since a range image may
    hold positions.

    Args:
        size: The `(height, width)` of the output.
        scales: Factors for `(height, width)`, to give instead of `size`. A length becomes
            `floor(length * scale)`.
        method: `"nearest"`, `"bilinear"` or `"bicubic"`.
        coordinate_mode: The rule for where an output pixel lies in the input. It is `"half_pixel"`,
            `"half_pixel_symmetric"`, `"pytorch_half_pixel"`, `"align_corners"`, `"asymmetric"` or
            `"tf_half_pixel_for_nn"`.
        nearest_mode: How the method `"nearest"` rounds. It is `"floor"`, `"ceil"`,
            `"round_prefer_floor"` or `"round_prefer_ceil"`.
        cubic_coeff: The parameter of the bicubic filter.
        antialias: Whether to widen the filter along an axis that shrinks. It cannot be used with
            the method `"nearest"`.
        exclude_outside: Whether pixels beyond the edge get no weight. By default they have the
            value of the edge.
        offsets: A shift `(height, width)` that is added to the coordinates in the input.
        data_format: `"channels_last"` or `"channels_first"`.

    Input shape:
        `[B, H, W, C]`, or `[B, C, H, W]` with `data_format="channels_first"`.

    Output shape:
        The shape of the input, with the new height and width.

    Example:

    >>> images = np.random.rand(2, 8, 8, 3)
    >>> print(fx.layers.Resize((16, 4), method="bicubic")(images).shape)
    (2, 16, 4, 3)
    """

    def __init__(
        self,
        size: Sequence[int] | None = None,
        *,
        scales: Sequence[float] | None = None,
        method: str = "bilinear",
        coordinate_mode: str = "half_pixel",
        nearest_mode: str = "round_prefer_ceil",
        cubic_coeff: float = -0.75,
        antialias: bool = False,
        exclude_outside: bool = False,
        offsets: Sequence[float] | None = None,
        data_format: str = "channels_last",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checked = check_attributes(
            size,
            scales,
            method=method,
            coordinate_mode=coordinate_mode,
            nearest_mode=nearest_mode,
            antialias=antialias,
            exclude_outside=exclude_outside,
            data_format=data_format,
        )
        self.size = _check_pair("size", size, check_positive_int)
        self.scales = _check_pair("scales", scales, _check_finite)
        if self.scales and min(self.scales) <= 0:
            raise ValueError(f"scales must be positive, got {scales}")
        self.method = method
        self.coordinate_mode = coordinate_mode
        self.nearest_mode = nearest_mode
        self.cubic_coeff = _check_finite("cubic_coeff", cubic_coeff)
        self.antialias = checked["antialias"]
        self.exclude_outside = checked["exclude_outside"]
        self.offsets = _check_pair("offsets", offsets, _check_finite)
        self.data_format = data_format

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def call(self, inputs: Any) -> tf.Tensor:
        (images,) = self.unpack(inputs, "images")
        return resize(images, **self._options())

    def compute_output_shape(self, input_shape: Any) -> Shape:
        (shape,) = self.unpack(input_shape, "images")
        axis = 2 if self.data_format == "channels_first" else 1
        lengths = self.size or [
            None if length is None else math.floor(length * scale)
            for length, scale in zip(shape[axis:], self.scales or (), strict=False)
        ]
        return (*shape[:axis], *lengths, *shape[axis + 2 :])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._options()
