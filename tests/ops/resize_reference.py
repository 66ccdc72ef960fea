"""Resizing as two dense matrices, for what ONNX's reference lacks: offsets and gradients."""

import math
from functools import partial

import numpy as np

import tf_flexops as fx
from tests.helpers import assert_close, normal, with_gradients

ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: math.floor(x + 0.5),
}


def coordinate(y, n, m, scale, mode):
    half_pixel = (y + 0.5) / scale - 0.5
    return {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": n / 2 * (1 - m / (scale * n)) + half_pixel,
        "pytorch_half_pixel": half_pixel if m > 1 else 0,
        "align_corners": y * (n - 1) / max(m - 1, 1),
        "asymmetric": y / scale,
        "tf_half_pixel_for_nn": (y + 0.5) * n / m,
    }[mode]


def cubic(d, a):
    d, a = np.longdouble(d), np.longdouble(a)  # the terms cancel
    near, far = np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)
    return np.select([d < 1, d < 2], [near, far]).astype(float)


def matrix(
    n, m, scale, offset, *, method="bilinear", coordinate_mode="half_pixel",
    nearest_mode="round_prefer_ceil", cubic_coeff=-0.75, antialias=False, exclude_outside=False,
):  # fmt: skip
    """The [m, n] weights along one axis."""
    weights = np.zeros((m, n))
    narrowing = min(scale, 1) if antialias else 1
    reach = math.ceil(2 / narrowing) + 1
    for y, row in enumerate(weights):
        x = coordinate(y, n, m, scale, coordinate_mode) + offset
        pixels = math.floor(x) + np.arange(-reach, reach + 1)
        d = np.abs(pixels - x) * narrowing
        if method == "nearest":
            taps = 1.0 * (pixels == ROUNDINGS[nearest_mode](x))
        else:
            taps = np.maximum(1 - d, 0) if method == "bilinear" else cubic(d, cubic_coeff)
        if exclude_outside:
            taps *= (pixels >= 0) & (pixels < n)
        np.add.at(row, pixels.clip(0, n - 1), taps / (taps.sum() or 1))
    return weights


def check_resize(images, size=None, *, scales=None, offsets=(0, 0), first=False, **options):
    """Compares the result and the gradient. `images` are channels last, whatever is tested."""
    dtype, lengths = images.dtype.name, images.shape[1:3]
    function = partial(fx.resize, size=size, scales=scales, offsets=offsets, **options)
    size = size or np.floor(np.multiply(lengths, scales)).astype(int)
    scales = scales or np.divide(size, lengths)
    rows, columns = map(partial(matrix, **options), lengths, size, scales, offsets)

    def product(rows, columns, values):
        return np.moveaxis(rows @ np.moveaxis(values.astype(float), 3, 1) @ columns.T, 1, 3)

    expected = product(rows, columns, images)
    output_grad = normal(np.random.default_rng(1), expected.shape, dtype)
    arrays = [images, expected, output_grad, product(rows.T, columns.T, output_grad)]
    if first:
        arrays = [np.moveaxis(array, 3, 1) for array in arrays]
        function = partial(function, data_format="channels_first")
    images, expected, output_grad, expected_grad = arrays
    output, grads = with_gradients(function, {"images": images}, output_grad)
    name = f"{images.shape} {function.keywords}"
    assert_close(output, expected, dtype, name=name)
    assert_close(grads["images"], expected_grad, dtype, name=name)
