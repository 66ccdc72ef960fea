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
    """Resizes images, as `resize` does with these arguments. Called on `images`.

    The images keep their type under every policy, since a range image may hold positions.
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
