"""`resize`: every path of the kernels, the faults of other kernels, gradients and graphs."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_same, cast, feature_types, normal, traced, with_gradients
from tests.ops.resize_reference import check_resize, matrix
from tf_flexops.ops.resize import COORDINATE_MODES, METHODS, NEAREST_MODES

methods = pytest.mark.parametrize("method", METHODS)
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FILTERS = [{"method": "nearest"}] + [
    {"method": method, "antialias": antialias}
    for method in ("bilinear", "bicubic")
    for antialias in (False, True)
]


def along_a_row(values, length, dtype="float32", **options):
    images = cast(values, dtype).reshape(1, 1, -1, 1)
    return fx.resize(images, (1, length), **options).numpy().ravel().tolist()


@feature_types
def test_channels_either_side_of_each_vector(backend, rng, dtype):
    for channels in (1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64, 70):
        images = normal(rng, (2, 3, 11, channels), dtype)
        check_resize(images, (5, 19))
        check_resize(images, (2, 4), method="bicubic", antialias=True)
        check_resize(images, (7, 13), method="nearest")


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_lengths_and_factors(backend, rng, options):
    """Strong shrinking leaves lanes unused, skips parts of a row, and gives pixels no gradient."""
    for n, m in [(1, 1), (1, 35), (16, 32), (33, 16), (50, 49), (400, 3), (130, 1), (3, 70)]:
        check_resize(normal(rng, (1, 3, n, 3)), (5, m), first=True, **options)
        check_resize(normal(rng, (1, 2, n, 3)), (1, m), **options)
        check_resize(normal(rng, (1, n, 9, 20)), (m, 2), **options)


def test_tasks_that_start_within_an_image(backend, rng):
    images = normal(rng, (3, 37, 50, 7))
    for method, first in itertools.product(["nearest", "bilinear"], [False, True]):
        check_resize(images, (83, 57), method=method, first=first)


@pytest.mark.parametrize(
    ("method", "channels"), [("bilinear", 1), ("bilinear", 16), ("nearest", 16)]
)
def test_an_output_that_bypasses_the_caches(simd_level, rng, method, channels):
    """From 32 MiB the CPU uses streaming stores, but not for each half."""
    images = normal(rng, (2, 9, 11, channels))
    function = partial(fx.resize, size=(2050, 2048 // channels), method=method)
    assert np.array_equal(
        function(images), tf.concat([function(images[:1]), function(images[1:])], 0)
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_more_than_2_to_the_31_values(rng, method):
    images, size = normal(rng, (33, 2, 2, 16), "bfloat16"), (2048, 2048)
    output = fx.resize(images, size, method=method)
    last = fx.resize(images[-1:], size, method=method)
    assert bool(tf.reduce_all(output[-1:] == last))
    shrink = partial(fx.resize, size=(3, 3), method=method)
    assert_same(shrink(output)[-1:], shrink(last))


@pytest.mark.parametrize("mode", COORDINATE_MODES)
def test_offsets_in_every_mode(backend, rng, mode):
    images = normal(rng, (1, 5, 9, 2), "float64")
    filters = FILTERS + [{"method": "nearest", "nearest_mode": name} for name in NEAREST_MODES[:3]]
    for options, (exclude, offsets) in itertools.product(
        filters, [(False, (0.3, -4.1)), (True, (-2.7, 6.2))]
    ):
        options = options | {"coordinate_mode": mode, "exclude_outside": exclude}
        check_resize(images, scales=(1.9, 0.7), offsets=offsets, cubic_coeff=-0.6, **options)


def test_bilinear_never_extrapolates(backend, rng):
    assert along_a_row([0, 10], 4) == [0, 2.5, 7.5, 10]
    assert along_a_row([0, 10], 4, coordinate_mode="asymmetric", offsets=(0, -1)) == [0, 0, 0, 5]
    if backend != "baseline":  # without fused multiply-add, a last bit may differ
        flat = np.broadcast_to(normal(rng, (50, 1, 1, 1)), (50, 7, 11, 1))
        assert_array_equal(
            fx.resize(flat, (23, 37)), np.broadcast_to(flat[:, :1, :1], (50, 23, 37, 1))
        )


def test_nearest_follows_the_offset(backend):
    options = {"method": "nearest", "coordinate_mode": "asymmetric", "nearest_mode": "floor"}
    assert along_a_row([1, 2, 3, 4], 2, **options) == [1, 3]
    assert along_a_row([1, 2, 3, 4], 2, offsets=(0, 1), **options) == [2, 4]
    assert along_a_row([1, 2, 3, 4], 2, offsets=(1, -1), **options) == [1, 2]


def test_a_coordinate_that_rounding_puts_just_past_a_pixel(backend):
    """Output 10 lies at 7.000000000000001, where ONNX's reference can be a whole pixel off."""
    for options in [*FILTERS, {"method": "nearest", "nearest_mode": "ceil"}]:
        assert along_a_row(range(10), 14, **options)[10] == 7


@methods
def test_offsets_far_outside(backend, method):
    row = partial(along_a_row, [1, 2, 3], 2, method=method)
    assert row(offsets=(1e300, 1e300)) == [3, 3]
    assert row(offsets=(-1e19, -1e19)) == [1, 1]
    assert row(offsets=(0, 1e10), exclude_outside=True) == [0, 0]


def test_scales_are_float64():
    images = tf.zeros((1, 10, 100, 1))
    assert fx.resize(images, scales=(0.7, 0.29)).shape == (1, 7, 28, 1)
    assert fx.resize(images, scales=np.float32([0.7, 0.3])).shape == (1, 6, 30, 1)


@pytest.mark.parametrize("dtype", ["bool", *INTEGER_TYPES, "float16", "float32", "float64"])
def test_nearest_copies_bits(backend, rng, dtype):
    for channels in (1, 3, 5, 70):
        bits = rng.integers(0, 2 if dtype == "bool" else 256, (2, 3, 4, channels * 8), np.uint8)
        images = bits.view(dtype)[..., :channels]
        output = fx.resize(images, scales=(2, 3), method="nearest").numpy()
        assert output.dtype == dtype
        assert output.tobytes() == images.repeat(2, 1).repeat(3, 2).tobytes()


@pytest.mark.parametrize("channels", [1, 3, 20])
@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_a_hole_reaches_only_what_it_has_weight_in(backend, rng, channels, options):
    """A range image has NaN or infinity where no pulse returned."""
    options = options | {"coordinate_mode": "asymmetric"}
    images, output_grad = normal(rng, (1, 8, 20, channels)), normal(rng, (1, 16, 10, channels))
    images[0, 3, 8, 0], output_grad[0, 6, 4, 0] = np.inf, np.nan
    function = partial(fx.resize, size=(16, 10), **options)
    output, grads = with_gradients(function, {"images": images}, output_grad)
    rows, columns = matrix(8, 16, 2, 0, **options) != 0, matrix(20, 10, 0.5, 0, **options) != 0
    for values, reached in [
        (output, np.outer(rows[:, 3], columns[:, 8])),
        (grads["images"], np.outer(rows[6], columns[4])),
    ]:
        assert_array_equal(~np.isfinite(values)[0, ..., 0], reached)
        assert np.isfinite(values)[..., 1:].all()


@methods
def test_empty_inputs(backend, method):
    for shape, request, expected in [
        ((0, 4, 5, 3), {"size": (2**31 - 1, 2)}, (0, 2**31 - 1, 2, 3)),
        ((2, 4, 5, 0), {"size": (6, 7)}, (2, 6, 7, 0)),
        ((2, 0, 5, 3), {"scales": (2, 2)}, (2, 0, 10, 3)),
    ]:
        function = partial(fx.resize, method=method, **request)
        output, grads = with_gradients(function, {"images": tf.zeros(shape)}, tf.zeros(expected))
        assert (output.shape, grads["images"].shape) == (expected, shape)


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_first_and_second_derivatives_against_central_differences(rng, options):
    images, direction = rng.normal(size=(2, 1, 2, 3, 5))
    options = options | {"offsets": (0.2, -0.4), "data_format": "channels_first"}

    def loss(images):
        return tf.reduce_sum(tf.sin(fx.resize(images, scales=(1.7, 0.6), **options)))

    def slope(images):
        return tf.reduce_sum(
            with_gradients(loss, {"images": images}, np.float64(1))[1]["images"] * direction
        )

    steps = 1e-5 * np.eye(images.size).reshape(-1, *images.shape)
    for function in (loss, slope):
        expected = [(function(images + step) - function(images - step)) / 2e-5 for step in steps]
        grad = with_gradients(function, {"images": images}, np.float64(1))[1]["images"]
        assert np.any(expected)
        assert_allclose(grad.numpy().ravel(), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("knowing", ["shape", "rank", "nothing"])
@pytest.mark.parametrize("request_", [{"size": np.int32([7, 3])}, {"scales": np.array([1.9, 0.5])}])
def test_a_graph_of_tensor_arguments_gives_the_eager_results(rng, knowing, request_):
    output_grad = normal(rng, (2, 7, 3, 3))

    def step(images, **others):
        return with_gradients(partial(fx.resize, **others), {"images": images}, output_grad)

    inputs = {"images": normal(rng, (2, 4, 6, 3)), "offsets": np.float32([0.5, -1]), **request_}
    inputs = tf.nest.map_structure(tf.constant, inputs)
    assert_same(traced(step, inputs, knowing)(inputs), step(**inputs))


@pytest.mark.parametrize(
    ("shape", "function", "expected"),
    [
        (None, lambda x: fx.resize(x, (3, 4)), [None, 3, 4, None]),
        ([None, 5, None, 2], lambda x: fx.resize(x, scales=(1.5, 2)), [None, 7, None, 2]),
        ([1, 5, 6, 2], lambda x: fx.resize(x, scales=tf.constant([2, 3])), [1, 10, 18, 2]),
        ([1, 5, 6, 2], lambda x: fx.resize(x, x.shape[2:]), [1, 6, 2, 2]),
        ([1, None, 6, 2], lambda x: fx.resize(x, [tf.shape(x)[1], 9]), [1, None, 9, 2]),
        (
            [None, 2, None, 6],
            lambda x: fx.resize(x, [3, tf.shape(x)[2]], data_format="channels_first"),
            [None, 2, 3, None],
        ),
    ],
)
def test_static_shapes(shape, function, expected):
    graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    assert graph.output_shapes.as_list() == expected


@methods
def test_one_thread_gives_the_bits_of_many(simd_level, rng, method):
    """The images are large enough that the number of threads moves the tasks' bounds."""

    @tf.autograph.experimental.do_not_convert
    def step(images, output_grad):
        function = partial(fx.resize, size=output_grad.shape[1:3], method=method)
        return with_gradients(function, {"images": images}, output_grad)

    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    # Otherwise the map is moved to threads on which that limit does not hold.
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    for width, channels in [(500, 3), (70, 20)]:
        inputs = normal(rng, (3, 101, width, channels)), normal(rng, (3, 233, width - 9, channels))
        alone = tf.data.Dataset.from_tensors(inputs).map(step).with_options(options)
        assert_same(next(iter(alone)), step(*inputs))


def test_with_autograph_in_a_dataset(rng):
    def halve(images):
        return fx.resize(images, tf.shape(images)[1:3] // 2, antialias=True)

    images = normal(rng, (1, 8, 6, 3))
    with tf.device("/CPU:0"):
        expected = halve(images)
    assert_same(tf.data.Dataset.from_tensors(images).map(halve).get_single_element(), expected)


def test_the_layer_equals_the_function_and_survives_its_config(rng):
    options = {
        "scales": np.array([0.7, 2.3]),
        "method": "bicubic",
        "coordinate_mode": "half_pixel_symmetric",
        "cubic_coeff": np.float32(-0.5),
        "antialias": np.True_,
        "exclude_outside": 1,
        "offsets": [0.1, -1],
        "data_format": "channels_first",
    }
    labels = {"size": [4, 9], "method": "nearest", "nearest_mode": "ceil"}
    for given, dtype in [(options, "float64"), (labels, "int32")]:
        layer = fx.layers.Resize(**given, dtype="mixed_float16")
        copy = fx.layers.Resize.from_config(json.loads(json.dumps(layer.get_config())))
        images = cast(rng.normal(0, 99, (2, 3, 10, 5)), dtype)
        expected = fx.resize(images, **given)
        assert_same([layer(images), copy(images)], [expected] * 2)
        assert layer.compute_output_shape(images.shape) == expected.shape
