"""The ops under `jit_compile=True`."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_flexops as fx
from tests.descriptions import RAW_OPS
from tests.helpers import (
    FEATURE_TYPES,
    assert_same,
    cast,
    conv_inputs,
    normal,
    random_lists,
    run_python,
    with_gradients,
)
from tests.ops.cases import (
    CASES,
    DIFFERENTIABLE,
    NATIVE,
    output_and_inputs,
    slow_except,
)
from tests.ops.examples import OP_OF, arrays, call
from tests.xla_helpers import (
    SPLITS,
    assert_agree,
    check_exactly,
    custom_calls,
    jit,
    small_network,
    tensors,
    xla_device,  # noqa: F401
)
from tf_flexops._library import raw_ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COMPILABLE = [name for name in CASES if not CASES[name].function.xla_refusal]


@pytest.fixture
def points(rng):
    return tf.constant(normal(rng, (40, 3)))


def test_every_op_is_known_to_xla():
    registered = kernels.get_all_registered_kernels().kernel
    ours = [kernel for kernel in registered if re.match("Flexops>|KnnBruteforce$", kernel.op)]
    ops = {
        device: {kernel.op for kernel in ours if kernel.device_type == device}
        for device in ("CPU", "XLA_CPU_JIT", "XLA_GPU_JIT")
    }
    assert ops["CPU"] == set(RAW_OPS)
    # One that XLA cannot compile is known to it too, so as to say why.
    assert ops["CPU"] == ops["XLA_CPU_JIT"] == ops["XLA_GPU_JIT"]


@pytest.mark.parametrize("name", OP_OF)
def test_a_raw_op_gives_the_same_bits_or_is_refused(name):
    op = OP_OF[name]
    jitted, inputs = jit(lambda inputs: call(name, **inputs)), tensors(arrays(name))
    if op.xla_refusal:
        with pytest.raises(tf.errors.UnimplementedError, match=op.xla_refusal):
            jitted(inputs)
    else:
        assert_same(jitted(inputs), call(name))
        assert custom_calls(jitted, inputs) == [op.name]


@pytest.mark.parametrize("name", COMPILABLE)
def test_results_and_gradients_agree(rng, name):
    calls = CASES[name]
    inputs = calls.inputs(rng, 9, "float32")
    output_grad = normal(rng, calls.output(**inputs).shape)

    def step(inputs, output_grad):
        return calls.results_and_gradients(inputs, lambda _: output_grad)

    jitted, arguments = jit(step), tensors((inputs, output_grad))
    assert_agree(jitted(*arguments), step(*arguments))
    assert bool(custom_calls(jitted, *arguments)) == calls.function.calls_library


@pytest.mark.parametrize("name", [name for name in CASES if name not in COMPILABLE])
def test_a_function_that_cannot_be_compiled_says_why(rng, name):
    calls = CASES[name]
    with pytest.raises(tf.errors.UnimplementedError, match=calls.function.xla_refusal):
        jit(calls.tensors)(**tensors(calls.inputs(rng, 9, "float32")))


@pytest.mark.parametrize("dtype", FEATURE_TYPES)
def test_each_feature_type_gives_the_same_bits(rng, dtype):
    inputs = conv_inputs(rng, 3000, 2000, dtype=dtype, position_type="float64")
    output_grad = normal(rng, (2000, 7), dtype)
    check_exactly(partial(with_gradients, fx.flex_conv), inputs, output_grad)


def test_every_width_of_value_is_moved(rng):
    def moved(arrays, indices, fill_value):
        images = [values[tf.newaxis, ..., tf.newaxis] for values in arrays]
        return [
            [fx.group(values, indices, fill_value) for values in arrays],
            [fx.one_hot(indices, 5, dtype=values.dtype) for values in arrays],
            [fx.resize(image, (4, 5), method="nearest") for image in images],
        ]

    types = ("bool", "int8", "uint16", "bfloat16", "int32", "uint64")
    arrays = [cast(rng.integers(0, 3, (9, 2)), dtype) for dtype in types]
    check_exactly(moved, arrays, random_lists(rng, (7, 3), 9), 1)


@pytest.mark.parametrize("packed", [False, True])
def test_samplers_and_normals(rng, packed):
    def geometry(points, seed, splits):
        options = {"row_splits": splits} if packed else {}
        return [
            fx.farthest_point_sample(points, 12, **options),
            fx.inverse_density_sample(points, 12, seed=seed, **options),
            fx.estimate_normals(points, 5, **options),
        ]

    points = normal(rng, (40, 3) if packed else (3, 701, 3))
    points[..., 2, :] = np.nan
    check_exactly(geometry, points, np.int32([1, -2]), SPLITS)


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (fx.farthest_point_sample, [3, 5]),
        (partial(fx.farthest_point_sample, row_splits=SPLITS), np.int64([[1, 2, 3], [4, 0, 1]])),
        (partial(fx.inverse_density_sample, seed=[1, 2]), [3, 5]),
        (lambda x, depth: fx.one_hot(tf.cast(x > 0, tf.int32), depth), [1, 3]),
        (lambda x, size: fx.resize(x[None, ..., None], size), np.int32([[3, 4], [5, 2]])),
        (lambda x, by: fx.resize(x[None, ..., None], scales=by), np.float32([[2, 1], [0.5, 3]])),
    ],
    ids=["num_samples", "counts", "drawn", "depth", "size", "scales"],
)
def test_sizes_may_be_arguments(points, function, sizes):
    jitted = jit(function)
    for size in sizes:
        assert_same(jitted(points, tf.constant(size)), function(points, size))


def test_other_values_are_not_compiled_in(points):
    def search(points, radius, splits, offsets):
        image = points[tf.newaxis, ..., tf.newaxis]
        found = fx.knn(points, 4, radius=radius, row_splits=splits)
        return found, fx.resize(image, (5, 5), offsets=offsets)

    jitted, programs = jit(search), set()
    for values in [(1.0, SPLITS, np.zeros(2)), (0.5, np.int64([0, 1, 30, 40]), np.ones(2))]:
        assert_same(jitted(points, *tensors(values)), search(points, *values))
        programs.add(jitted.experimental_get_compiler_ir(points, *tensors(values))("hlo"))
    assert len(programs) == 1


def test_one_trace_serves_any_shape(rng):
    def pooled(features, mask):
        halved = fx.layers.Downsample(0.5)(features)[0]
        return fx.global_pool(features, mask=mask), halved

    jitted = jit(pooled, tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, None], tf.bool))
    for shape in [(2, 9), (1, 30), (2, 0), (0, 4)]:
        arguments = tensors((normal(rng, (*shape, 3)), rng.random(shape) < 0.5))
        assert_same(jitted(*arguments), pooled(*arguments))
    # This would broadcast, and XLA ignores `tf.Assert`.
    with pytest.raises(tf.errors.InvalidArgumentError, match="mask_must_have_one_value_for_each"):
        jitted(tf.zeros((2, 9, 3)), tf.ones((2, 1), tf.bool))


def test_in_loops_and_branches(points):
    def smoothed(points, steps):
        def step(i, x):
            near = fx.knn(x, 3).indices
            pools = [partial(fx.flex_pool, x, near, reduction) for reduction in ("max", "mean")]
            return i + 1, tf.cond(i % 2 == 0, *pools)

        return tf.while_loop(lambda i, _: i < steps, step, (0, points))[1]

    check_exactly(smoothed, points, 3)


def test_xla_chooses_no_other_layout(rng):
    def transposed(columns):
        return tf.transpose(fx.cumsum(tf.transpose(columns), 1))

    check_exactly(transposed, normal(rng, (5, 7)))


def test_convolutions_on_one_list_share_its_inverse(rng):
    def twice(features, theta, bias, **graph):
        once = fx.flex_conv(features, theta=theta, bias=bias, **graph)
        return fx.flex_conv(once, theta=theta, bias=bias, **graph)

    arguments = tensors((conv_inputs(rng, channels=(4, 4)), normal(rng, (50, 4))))
    calls = custom_calls(jit(partial(with_gradients, twice)), *arguments, stage="optimized_hlo")
    assert calls.count("Flexops>FlexConvTranspose") == 2
    assert calls.count("Flexops>InvertNeighbors") == 1


def _ticks_by_thread():
    ticks = {}
    for task in Path("/proc/self/task").iterdir():
        user, system = (task / "stat").read_text().rpartition(")")[2].split()[11:13]
        ticks[task.name] = int(user) + int(system)
    return ticks


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_call_uses_several_threads(rng):
    if tf.config.threading.get_intra_op_parallelism_threads() == 1:
        pytest.skip("TensorFlow has one thread")
    with tf.device("/CPU:0"):
        search, cloud = jit(partial(fx.knn, k=8, method="brute")), normal(rng, (50_000, 3))
        search(cloud)
        before = _ticks_by_thread()
        search(cloud)
    used = sorted(ticks - before.get(thread, 0) for thread, ticks in _ticks_by_thread().items())
    assert used[-2] > used[-1] / 5


def test_the_2018_interface(rng):
    ops = fx.compat.user_ops

    def network(features, position, theta, bias):
        indices, distances = ops.knn_bruteforce(position, 4)
        graph = position, tf.transpose(indices, [0, 2, 1])
        features = ops.flex_convolution(features, *graph, theta, bias)
        features = ops.flex_convolution_transpose(features, *graph, theta, bias)
        pooled, winners = ops.flex_pooling(features, graph[1])
        return pooled + tf.cast(winners, pooled.dtype) + tf.transpose(distances, [0, 2, 1])

    shapes = {"features": (2, 4, 9), "position": (2, 3, 9), "theta": (3, 4, 4), "bias": (4, 4)}
    inputs = {name: normal(rng, shape, "float64") for name, shape in shapes.items()}
    step = partial(with_gradients, network)
    jitted, arguments = jit(step), tensors((inputs, normal(rng, (2, 4, 9), "float64")))
    assert_agree(jitted(*arguments), step(*arguments))
    assert "KnnBruteforce" in custom_calls(jitted, *arguments)


def test_timings(rng):
    search, position = jit(fx.compat.raw_ops.knn_bruteforce), normal(rng, (1, 3, 200))
    assert_same(search(position, 4).timings, np.zeros(1, np.float32))
    assert 0 < search(position, 4, True).timings[0] < np.inf


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (fx.flex_pool, [[40]], r"FlexPool: neighbors must be -1 or in \[0, 40\), got 40"),
        (fx.group, [-2], "Group: indices must be -1 or in"),
        (lambda x, s: fx.knn(x, 2, row_splits=s), [0, 41], "row_splits must end at .* 40, got 41"),
        (lambda x, s: fx.global_pool(x, row_splits=s), [0, 50, 40], "row_splits must not fall"),
        (lambda x, s: fx.cumsum(x, row_splits=s), [1, 40], "row_splits must start at 0"),
        (lambda x, radius: fx.knn(x, 2, radius=radius), -1.0, "radius must be 0 or more"),
        (fx.farthest_point_sample, -1, "num_samples must be 0 or more"),
        (
            lambda x, offsets: fx.resize(x[None, ..., None], (2, 2), offsets=offsets),
            [0, np.nan],
            "offsets must be finite",
        ),
    ],
)
def test_bad_values_are_errors(points, function, argument, message):
    with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match=message):
        jit(function)(points, tf.constant(argument))


def test_a_program_survives_an_error_in_its_middle(points):
    def pooled(features, neighbors):
        branches = [fx.flex_pool(features * scale, neighbors) for scale in (1, 2, 4)]
        return fx.cumsum(tf.concat(branches, 0))

    jitted = jit(pooled)
    with tf.device("/CPU:0"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="neighbors must be"):
            jitted(points, tf.fill((5000, 4), 40))
        assert_same(jitted(points, tf.fill((5000, 4), 39)), pooled(points, tf.fill((5000, 4), 39)))


def test_shapes_are_checked_when_xla_learns_them(points):
    search = jit(lambda x, queries: fx.knn(x, 2, queries), *[tf.TensorSpec([None, None])] * 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"queries must have shape .* D = 3"):
        search(points, points[:, :2])


def test_an_absurd_size_is_refused(points):
    def search(x):
        return fx.knn(tf.tile(x, (10_000, 1)), 2**31 - 1)

    with pytest.raises(ValueError, match="too large to address"):
        jit(search)(points)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large to address"):
        jit(search, tf.TensorSpec((None, 3)))(points)  # only XLA learns the size


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: fx.voxel_downsample(x, 0.5).points, "VoxelMeans: .* data, through num_voxels"),
        (lambda x: fx.knn(x[x[:, 0] > 0], 2), "Knn: the shape of points depends on data"),
        (
            lambda x: fx.farthest_point_sample(x, fx.knn(x, 2).indices[0, 1]),
            "FarthestPointSample: .* data, through num_samples",
        ),
    ],
    ids=["voxels", "input", "size"],
)
def test_shapes_that_depend_on_data_are_refused(points, function, message):
    with pytest.raises(tf.errors.UnimplementedError, match=f"XLA cannot compile .*{message}"):
        jit(function)(points)


def test_the_voxel_ops_compile_given_their_number(points):
    def means(points, splits):
        voxels, splits = raw_ops.flexops_voxelize(points, 1.0, splits)
        return raw_ops.flexops_voxel_means(points, voxels, 40), splits

    check_exactly(means, points, SPLITS)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU compiler")
def test_lowering_for_a_gpu_needs_the_flag(monkeypatch):
    def lower():
        search = jit(lambda points: fx.knn(points, 2))
        return custom_calls(search, tf.TensorSpec((9, 3)), platform_name="GPU")

    monkeypatch.delenv("FLEXOPS_GPU_XLA", raising=False)
    cause = "FLEXOPS_GPU_XLA=1" if fx.built_with_cuda() else "built without CUDA"
    with pytest.raises(ValueError, match=f"cannot compile Flexops>Knn for a GPU: .*{cause}"):
        lower()
    if fx.built_with_cuda():
        monkeypatch.setenv("FLEXOPS_GPU_XLA", "1")
        assert lower() == ["Flexops>Knn"]


_SERVE = """
import os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["TF_XLA_FLAGS"] = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"
import numpy as np, tensorflow as tf
library, folder = sys.argv[1:]
tf.function(tf.square, jit_compile=True)(2.0)  # by now XLA has made its list of kernels
tf.load_op_library(library)
saved, points = tf.saved_model.load(folder), tf.constant(np.load(folder + "/points.npy"))
exported = tf.saved_model.load(folder + "/exported")
serve = tf.function(lambda points: exported.serve(points), autograph=False, jit_compile=True)
outputs = [serve(points), saved.sample(points, 5), saved.voxels(points[0])]
np.savez(folder + "/outputs.npz", *outputs)
print(serve.experimental_get_compiler_ir(points)("hlo"))
print(saved.sample.experimental_get_compiler_ir(points, tf.constant(5))("hlo"))
assert "tf_flexops" not in sys.modules
"""


def test_a_saved_model_in_a_process_that_loads_the_library_late(rng, tmp_path):
    """That process also clusters automatically, which must leave the voxels working."""

    def voxels(points):
        return 2 * fx.voxel_downsample(points + 1, 0.5).points

    model, points = small_network(), normal(rng, (2, 33, 3))
    saved, spec = tf.Module(), tf.TensorSpec((None, None, 3))
    count = tf.TensorSpec((), tf.int32)
    saved.sample = jit(lambda points, n: fx.farthest_point_sample(points, n), spec, count)
    saved.voxels = tf.function(voxels, [tf.TensorSpec((None, 3))], autograph=False)
    tf.saved_model.save(saved, tmp_path)
    model.export(tmp_path / "exported", verbose=False)
    np.save(tmp_path / "points.npy", points)
    hlo = run_python("-c", _SERVE, fx.library_path(), tmp_path)
    assert 'custom_call_target="Flexops>FusedFlexConv"' in hlo
    assert 'custom_call_target="Flexops>FarthestPointSample"' in hlo
    with np.load(tmp_path / "outputs.npz") as outputs:
        expected = [model(points), fx.farthest_point_sample(points, 5), voxels(points[0])]
        assert_agree(tensors(list(outputs.values())), expected)


@slow_except([*NATIVE, "resize"], [name for name in DIFFERENTIABLE if name in COMPILABLE])
def test_second_derivatives_agree(rng, name):
    function, inputs = output_and_inputs(name, rng, 9, "float64")
    output_grad = rng.normal(size=function(**inputs).shape)

    def penalty(**x):
        grads = with_gradients(lambda **x: tf.tanh(function(**x)), x, output_grad)[1]
        return tf.add_n([tf.reduce_sum(grad**2) for grad in grads.values()])

    step = partial(with_gradients, penalty, output_grad=np.float64(1))
    assert_agree(jit(step)(tensors(inputs)), step(inputs))
