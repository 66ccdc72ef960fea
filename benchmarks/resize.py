"""Resizing and its gradient, against `tf.image.resize`."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.contests import Case, Contest, with_and_without_xla
from benchmarks.timing import CORES, Run

Size = tuple[int, int]


def _moving(source: tf.Tensor, target: tf.Tensor) -> Run:
    """Reads `source` and fills an array like `target`, on every core."""
    pool = ThreadPoolExecutor(CORES)
    parts = [np.array_split(x.numpy().ravel(), CORES) for x in (source, target)]

    def move(part: np.ndarray, into: np.ndarray) -> None:
        part.max()
        into.view(np.uint8).fill(1)  # memset, which is faster than a loop over floats

    return lambda: list(pool.map(move, *parts))


def _contenders(
    size: Size, channels_first: bool, **options: Any
) -> tuple[Callable[[tf.Tensor], tf.Tensor], Callable[[tf.Tensor], tf.Tensor]]:
    def peer(images: tf.Tensor) -> tf.Tensor:
        if not channels_first:
            return tf.image.resize(images, size, **options)
        resized = tf.image.resize(tf.transpose(images, [0, 2, 3, 1]), size, **options)
        return tf.transpose(resized, [0, 3, 1, 2])

    ours = functools.partial(
        fx.resize,
        size=size,
        cubic_coeff=-0.5,
        exclude_outside=options.get("antialias") or options.get("method") == "bicubic",
        data_format="channels_first" if channels_first else "channels_last",
        **options,
    )
    return ours, peer


def forward(
    shape: tuple[int, ...], size: Size, channels_first: bool = False, **options: Any
) -> Contest:
    images = tf.constant(clouds.uniform(*shape))
    ours, peer = _contenders(size, channels_first, **options)
    xla_can = not options.get("antialias") and options.get("method") != "bicubic"
    peers = with_and_without_xla(peer, images, xla=xla_can)
    peers["TensorFlow, eager"] = lambda: peer(images)
    return Contest(lambda: ours(images), peers, floor=_moving(images, ours(images)))


def gradient(shape: tuple[int, ...], size: Size, channels_first: bool = False) -> Contest:
    """Each graph drops its forward pass, whose result it does not need."""
    images = tf.constant(clouds.uniform(*shape))
    ours, peer = _contenders(size, channels_first)
    output_grad = tf.constant(clouds.uniform(*ours(images).shape))

    def backward(function: Callable[[tf.Tensor], tf.Tensor]) -> Callable[..., tf.Tensor]:
        return lambda x, grad: tf.gradients(function(x), x, grad)[0]

    graph = tf.function(backward(ours), autograph=False)
    return Contest(
        lambda: graph(images, output_grad),
        with_and_without_xla(backward(peer), images, output_grad),
        floor=_moving(output_grad, images),
    )


_LAST, _FIRST, _DOUBLED = (8, 64, 512, 32), (8, 32, 64, 512), (128, 1024)
_MAPS = "8×64×512×32 to 128×1,024"
_SMALL, _LARGE = (4, 540, 960, 3), (4, 1080, 1920, 3)

CASES = [
    Case(f"Resize, bilinear, {_MAPS}", lambda: forward(_LAST, _DOUBLED)),
    Case(f"Resize, bilinear, {_MAPS}, channels first", lambda: forward(_FIRST, _DOUBLED, True)),
    Case(f"Resize gradient, bilinear, {_MAPS}", lambda: gradient(_LAST, _DOUBLED)),
    Case(
        f"Resize gradient, bilinear, {_MAPS}, channels first",
        lambda: gradient(_FIRST, _DOUBLED, True),
    ),
    Case(f"Resize, nearest, {_MAPS}", lambda: forward(_LAST, _DOUBLED, method="nearest")),
    Case(f"Resize, bicubic, {_MAPS}", lambda: forward(_LAST, _DOUBLED, method="bicubic")),
    Case("Resize, bilinear, 4×540×960×3 to 1,080×1,920", lambda: forward(_SMALL, (1080, 1920))),
    Case("Resize, bilinear, 4×1,080×1,920×3 to 270×480", lambda: forward(_LARGE, (270, 480))),
    Case(
        "Resize, antialiased, 4×1,080×1,920×3 to 270×480",
        lambda: forward(_LARGE, (270, 480), antialias=True),
    ),
]
