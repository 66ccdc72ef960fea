"""Convolution and pooling, against the same mathematics in plain TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, contests
from benchmarks.contests import Case, Contest, with_and_without_xla
from benchmarks.tables import Table, milliseconds
from benchmarks.timing import Run
from benchmarks.workers import worker

# Large blocks come from the one heap, which never shrinks. By default each is mapped afresh, and
# plain TensorFlow then spends most of its time on page faults in its intermediate tensors.
KEEP_FREED_MEMORY: dict[str, Any] = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}

Convolve = Callable[..., tf.Tensor]


def _factors(positions: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    offsets = tf.gather(positions, neighbors) - positions[:, tf.newaxis]
    return tf.concat([tf.ones_like(offsets[..., :1]), offsets], axis=-1)


def plain_conv(
    features: tf.Tensor,
    positions: tf.Tensor,
    neighbors: tf.Tensor,
    theta: tf.Tensor,
    bias: tf.Tensor,
) -> tf.Tensor:
    """The factored form: gather, einsum, one matmul."""
    factors = _factors(positions, neighbors)
    moments = tf.einsum("mkd,mkc->mdc", factors, tf.gather(features, neighbors))
    weights = tf.concat([bias, *tf.unstack(theta)], axis=0)
    return tf.reshape(moments, [-1, weights.shape[0]]) @ weights


def plain_transpose(
    features: tf.Tensor,
    positions: tf.Tensor,
    neighbors: tf.Tensor,
    theta: tf.Tensor,
    bias: tf.Tensor,
) -> tf.Tensor:
    """Its mirror image: one matmul, einsum, scatter."""
    products = features @ tf.concat([bias, *tf.unstack(theta)], axis=1)
    products = tf.reshape(products, [features.shape[0], -1, bias.shape[1]])
    terms = tf.einsum("mkd,mdc->mkc", _factors(positions, neighbors), products)
    return tf.math.unsorted_segment_sum(terms, neighbors, positions.shape[0])


def _graph(points: np.ndarray, k: int, channels: int) -> list[tf.Tensor]:
    """Packed features, positions and neighbours, which spare the peer a batched gather."""
    positions = tf.constant(points.reshape(-1, 3))
    splits = np.arange(0, len(positions) + 1, points.shape[-2])
    neighbors = fx.knn(positions, k, row_splits=splits).indices
    return [tf.constant(clouds.normal(len(positions), channels)), positions, neighbors]


def _with_gradients(convolve: Convolve) -> Callable[..., Any]:
    def step(output_grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        features, _, _, theta, bias = inputs
        with tf.GradientTape() as tape:
            tape.watch([features, theta, bias])
            output = convolve(*inputs)
        grads = tape.gradient(output, [features, theta, bias], output_grad)
        return [output, *map(tf.convert_to_tensor, grads)]

    return step


def _with_new_lists(convolve: Convolve) -> Convolve:
    """An index tensor remembers its inverse, so only a new one pays for it on every call."""
    return lambda features, positions, neighbors, *weights: convolve(
        features, positions, tf.identity(neighbors), *weights
    )


def convolution(
    work: str, cloud: Callable[[], np.ndarray], k: int, in_channels: int, out_channels: int
) -> Contest:
    inputs = _graph(cloud(), k, in_channels)
    weights = tf.constant(clouds.normal(4, in_channels, out_channels))
    inputs += [weights[1:], weights[0]]
    rows = len(inputs[0])
    moments, stacked = tf.ones([rows, 4 * in_channels]), tf.reshape(weights, [-1, out_channels])
    output_grad = tf.constant(clouds.normal(rows, out_channels)[::-1])

    ours = _with_new_lists(fx.flex_conv_transpose if work == "transpose" else fx.flex_conv)
    peer: Callable[..., Any] = plain_transpose if work == "transpose" else plain_conv
    matmuls = 1
    if work == "with gradients":
        ours, peer, matmuls = _with_gradients(ours), _with_gradients(peer), 3
        inputs.insert(0, output_grad)
    return Contest(
        lambda: ours(*inputs),
        with_and_without_xla(peer, *inputs),
        floor=lambda: [moments @ stacked for _ in range(matmuls)],
    )


def dense_and_ragged(channels: int, gradients: bool) -> list[Run]:
    """One convolution over the 30 nearest points, and one over as many edges within a radius."""
    features, positions, nearest = _graph(clouds.lone_star(), 30, channels)
    within = fx.radius_search(positions, clouds.LONE_STAR_RADIUS).indices
    np.testing.assert_allclose(tf.size(within), tf.size(nearest), rtol=0.005)
    weights = tf.constant(clouds.normal(4, channels, channels))
    convolve = _with_new_lists(fx.flex_conv)
    if gradients:
        convolve = functools.partial(_with_gradients(convolve), features)
    return [
        functools.partial(convolve, features, positions, lists, weights[1:], weights[0])
        for lists in (nearest, within)
    ]


def bfloat16_and_float32() -> list[Run]:
    features, positions, neighbors = _graph(clouds.lone_star(), 16, 64)
    weights = clouds.normal(4, 64, 64)

    def run(dtype: tf.DType) -> Run:
        cast, theta, bias = (tf.cast(x, dtype) for x in (features, weights[1:], weights[0]))
        return functools.partial(fx.flex_conv, cast, positions, neighbors, theta, bias)

    return [run(tf.bfloat16), run(tf.float32)]


def max_pool(cloud: Callable[[], np.ndarray], k: int, channels: int) -> Contest:
    features, _, neighbors = _graph(cloud(), k, channels)

    def plain(features: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.gather(features, neighbors), axis=1)

    return Contest(
        lambda: fx.flex_pool(features, neighbors),
        with_and_without_xla(plain, features, neighbors),
        np.testing.assert_array_equal,
    )


_CLOUDS: dict[str, Callable[[], np.ndarray]] = {
    "8×4,096": clouds.small_batch,
    "lone-star": clouds.lone_star,
    "lone-star shuffled": clouds.shuffled_lone_star,
}


def _convolution_cases(
    cloud: str, k: int, channels: tuple[int, int], also_avx2: bool = False
) -> list[Case]:
    return [
        Case(
            f"Convolution {work}, {channels[0]}→{channels[1]}, K={k}, {cloud}",
            functools.partial(convolution, work, _CLOUDS[cloud], k, *channels),
            also_avx2=also_avx2,
        )
        for work in ("forward", "with gradients", "transpose")
    ]


def _pool_case(cloud: str, k: int, channels: int, also_avx2: bool = False) -> Case:
    prepare = functools.partial(max_pool, _CLOUDS[cloud], k, channels)
    return Case(f"Max pool, {channels} channels, K={k}, {cloud}", prepare, also_avx2=also_avx2)


_CONVOLUTIONS = [
    *_convolution_cases("8×4,096", 8, (64, 64), also_avx2=True),
    *_convolution_cases("lone-star", 16, (64, 64), also_avx2=True),
    *_convolution_cases("lone-star shuffled", 16, (64, 64)),
    *_convolution_cases("8×4,096", 9, (64, 64)),
    *_convolution_cases("8×4,096", 20, (64, 64)),
    *_convolution_cases("8×4,096", 16, (3, 32)),
    *_convolution_cases("8×4,096", 16, (50, 70)),
    *_convolution_cases("8×4,096", 16, (256, 256)),
]
_POOLS = [
    _pool_case("8×4,096", 16, 64, also_avx2=True),
    _pool_case("lone-star", 16, 64, also_avx2=True),
    _pool_case("lone-star shuffled", 16, 64),
    _pool_case("8×4,096", 9, 50),
    _pool_case("8×4,096", 20, 3),
]


def _measure(name: str, *rounds: int) -> contests.Result:
    """By name, since a case cannot be sent to a worker."""
    [case] = (case for case in contests.with_avx2(_CONVOLUTIONS + _POOLS) if case.name == name)
    return contests.measure(case, *rounds)


def _row(name: str) -> list[str]:
    kept, default = worker(**KEEP_FREED_MEMORY).call(_measure, name), _measure(name, 1)
    cells = [*kept.cells(), default.cells()[-1]]
    if kept.floor is None:
        return cells
    return [*cells, milliseconds(kept.floor), f"{kept.ours / kept.floor:.2f}"]


def _table(cases: list[Case], *columns: str) -> Table:
    rows = {case.name: functools.partial(_row, case.name) for case in contests.with_avx2(cases)}
    return Table([*contests.COLUMNS, "With default malloc", *columns], rows)


CONVOLUTION = _table(_CONVOLUTIONS, "Lower bound, ms", "Ours ÷ bound")
POOLING = _table(_POOLS)
