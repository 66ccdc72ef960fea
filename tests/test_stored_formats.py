"""What saved models depend on. These tables may be added to, but never changed.

The same holds for the signatures of the raw ops, which are in tests/descriptions.
"""

import shutil
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import tf_flexops as fx
from tests.descriptions import RAW_OPS
from tests.helpers import ROOT, assert_close
from tests.layers.layer_cases import LAYER_CASES, RAGGED_CASES, apply
from tf_flexops.segmentation import course, fitting

CONV_CONFIG = (
    "filters activation use_bias normalize offset_scale kernel_initializer bias_initializer "
    "kernel_regularizer bias_regularizer activity_regularizer kernel_constraint bias_constraint"
)
SPARSE_CONFIG = CONV_CONFIG.replace("normalize offset_scale", "kernel_size strides dilation_rate")
ATTENTION_CONFIG = CONV_CONFIG.replace("normalize", "position_units")
CONFIGS = {
    "KNN": "k radius return_distances",
    "FlexConv": CONV_CONFIG,
    "FlexConvTranspose": CONV_CONFIG,
    "KPConv": CONV_CONFIG.replace(
        "offset_scale", "radius num_kernel_points extent learn_kernel_points"
    ),
    "RelativePositions": "",
    "EdgeConv": f"{CONV_CONFIG.replace('normalize', '')} k",
    "SetAbstraction": CONV_CONFIG.replace("normalize", ""),
    "NeighborAttention": f"{ATTENTION_CONFIG} num_heads use_offsets",
    "PointTransformer": f"{ATTENTION_CONFIG} groups",
    "SparseConv": SPARSE_CONFIG,
    "SparseConvTranspose": SPARSE_CONFIG,
    "VoxelNeighbors": "kernel_size strides dilation_rate transpose",
    "Voxelize": "voxel_size",
    "FlexPool": "reduction",
    "Group": "fill_value",
    "GlobalPool": "reduction",
    "Downsample": "ratio method seed num_points",
    "RadiusSearch": "radius return_distances",
    "Pack": "",
    "Unpack": "",
    "VoxelDownsample": "voxel_size",
    "KNNInterpolate": "k",
    "Resize": (
        "size scales method coordinate_mode nearest_mode cubic_coeff antialias exclude_outside "
        "offsets data_format"
    ),
    "PointBatchNormalization": (
        "momentum epsilon center scale synchronized beta_initializer gamma_initializer "
        "moving_mean_initializer moving_variance_initializer beta_regularizer gamma_regularizer "
        "beta_constraint gamma_constraint"
    ),
    "Cumsum": "axis exclusive reverse",
    "OneHot": "depth on_value off_value axis",
    "FilterEncode": "layout",
    "FilterDecode": "layout",
}
_PROJECTIONS = dict.fromkeys(["query_kernel", "key_kernel", "value_kernel"], (5, 6))
# By the name of the layer's case.
WEIGHTS = {
    "KPConv": {"kernel": (15, 5, 4), "kernel_points": (15, 3)},
    "KPConv-strided": {"kernel": (7, 5, 6), "feature_bias": (6,), "kernel_points": (7, 3)},
    "NeighborAttention": _PROJECTIONS
    | {
        "query_bias": (6,),
        "output_kernel": (6, 6),
        "offset_kernel": (3, 8),
        "offset_bias": (8,),
        "position_kernel": (8, 2),
        "feature_bias": (6,),
    },
    "PointTransformer": _PROJECTIONS
    | {
        "offset_kernel": (3, 3),
        "offset_bias": (3,),
        "position_kernel": (3, 6),
        "position_bias": (6,),
        "relation_kernel": (6, 2),
        "relation_bias": (2,),
        "logit_kernel": (2, 2),
        "feature_bias": (6,),
    },
    "PointBatchNormalization": dict.fromkeys(
        ["gamma", "beta", "moving_mean", "moving_variance"], (5,)
    ),
    "EdgeConv": {"kernel_0": (10, 4), "bias_0": (4,)},
    "EdgeConv-search": {"kernel_0": (10, 4), "kernel_1": (4, 3)},
    "SetAbstraction": {"kernel_0": (8, 6), "bias_0": (6,), "kernel_1": (6, 4), "bias_1": (4,)},
}
CONV_CONFIG_OF_2018 = (
    "filters activation kernel_initializer position_bias_initializer features_bias_initializer "
    "use_feature_bias data_format"
)
CONFIGS_OF_2018 = {
    "KnnBruteforce": "k data_format",
    "FlexPooling": "data_format",
    "FlexConvolution": CONV_CONFIG_OF_2018,
    "FlexConvolutionTranspose": CONV_CONFIG_OF_2018,
}


def describe_arguments(arguments):
    return " ".join(f"{a.name}:{a.type_attr or tf.as_dtype(a.type).name}" for a in arguments)


def describe_attribute(attribute):
    if not attribute.HasField("default_value"):
        return attribute.name
    value = getattr(attribute.default_value, attribute.default_value.WhichOneof("value"))
    return f"{attribute.name}={tf.compat.as_str_any(value)}"


@pytest.mark.parametrize("name", RAW_OPS)
def test_op(name):
    """The defaults count too, since a saved graph leaves out an attribute that has its default."""
    op, pinned = op_def_registry.get(name), RAW_OPS[name]
    assert describe_arguments(op.input_arg) == pinned.inputs
    assert describe_arguments(op.output_arg) == pinned.outputs
    assert set(map(describe_attribute, op.attr)) == set(pinned.attributes.split())
    assert not op.is_stateful


@pytest.mark.parametrize("name", fx.layers.__all__)
def test_layer_name_and_config(name):
    assert keras.saving.get_registered_object(f"tf_flexops>{name}") is getattr(fx.layers, name)
    keys = (LAYER_CASES | RAGGED_CASES)[name].make().get_config().keys()
    assert keys == {"name", "trainable", "dtype", *CONFIGS[name].split()}


@pytest.mark.parametrize("name", CONFIGS_OF_2018)
def test_layer_name_and_config_of_2018(name):
    kind = getattr(fx.compat.layers, name)
    assert keras.saving.get_registered_object(f"tf_flexops.compat>{name}") is kind
    keys = (kind() if name == "FlexPooling" else kind(4)).get_config().keys()
    assert keys == {"name", "trainable", "dtype", *CONFIGS_OF_2018[name].split()}


@pytest.mark.parametrize("name", LAYER_CASES)
def test_weights(name):
    """A `.keras` file holds a layer's weights in this order."""
    case = LAYER_CASES[name]
    layer = case.make()
    apply(layer, case.inputs())
    expected = list(WEIGHTS.get(name, {}).items())
    if name.startswith(("FlexConv", "SparseConv")):
        filters = case.config["filters"]
        if name.startswith("FlexConv"):
            expected = [("position_theta", (3, 5, filters)), ("position_bias", (5, filters))]
        else:
            expected = [("kernel", (case.config.get("kernel_size", 3) ** 3, 5, filters))]
        expected += [("feature_bias", (filters,))] * case.config.get("use_bias", True)
    assert [(weight.name, weight.shape) for weight in layer.weights] == expected


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("labeller-0.1", 1e-5),
        ("classifier-0.1", 1e-5),
        ("labeller-0.2", 1e-3),
        ("ragged-0.2", 1e-5),
        ("blocks-0.2", 1e-4),
    ],
)
def test_a_released_model_gives_the_logits_that_it_gave(name, tolerance):
    *inputs, logits = np.load(ROOT / "tests" / "stored" / f"{name}.npz").values()
    model = keras.saving.load_model(ROOT / "tests" / "stored" / f"{name}.keras")
    np.testing.assert_allclose(model(inputs), logits, atol=tolerance)


def convolve_as_stored(positions, features, theta, bias):
    """The function in the SavedModel ragged-ops-0.2. Its gradients bring in the other ops."""
    sources = [positions, features, theta, bias]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        neighbors, distances = fx.radius_search(positions, 0.4)
        output = fx.flex_conv(features, positions, neighbors, theta, bias, normalize=True)
        output = fx.flex_conv_transpose(output, positions, neighbors, theta, bias)
        loss = tf.reduce_sum(output**2) + tf.reduce_sum(distances.values**2)
    return [output, *tape.gradient(loss, sources)]


def test_a_released_saved_model_gives_the_results_that_it_gave():
    arrays = list(np.load(ROOT / "tests/stored/ragged-ops-0.2.npz").values())
    inputs, expected = list(map(tf.constant, arrays[:4])), arrays[4:]
    loaded = tf.saved_model.load(str(ROOT / "tests/stored/ragged-ops-0.2"))
    [function] = loaded.convolve.concrete_functions
    ragged = ["FlexConv", "FlexConvTranspose", "FlexConvWeightGrad", "KnnGrad"]
    ops = {op.type for op in function.graph.get_operations()}
    assert ops >= {"Flexops>RadiusSearch", *(f"Flexops>Ragged{name}" for name in ragged)}
    for convolve in (loaded.convolve, convolve_as_stored):
        for actual, wanted in zip(convolve(*inputs), expected, strict=True):
            assert_close(actual, wanted, "float64")


def test_released_networks_give_their_results_as_a_saved_model():
    """It holds a labeller, and a FlexSegmenter with its gradients, each of one narrow scale."""
    positions, features, *expected = np.load(ROOT / "tests/stored/networks-0.2.npz").values()
    loaded = tf.saved_model.load(str(ROOT / "tests/stored/networks-0.2"))
    [function] = loaded.run.concrete_functions
    fused = "FusedDense FusedDenseGrad FusedFlexConv FlexConvWithWeightGrad"
    names = f"{fused} LocalShapes ReliefFeatures SpatialOrder".split()
    assert {op.type for op in function.graph.get_operations()} >= {f"Flexops>{n}" for n in names}
    for actual, wanted in zip(loaded.run(positions, features), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def test_released_blocks_give_their_results_as_a_saved_model():
    """It holds the model blocks-0.2, which has every block, with its gradients."""
    positions, features, *expected = np.load(ROOT / "tests/stored/blocks-ops-0.2.npz").values()
    loaded = tf.saved_model.load(str(ROOT / "tests/stored/blocks-ops-0.2"))
    [function] = loaded.run.concrete_functions
    names = (
        "RelativePositions KernelPointConv KernelPointConvWithWeightGrad KernelPointGrad "
        "SparseConv SparseConvGrad VoxelNeighbors EdgeMlp EdgeMlpGrad GroupedDots GroupedSum "
        "GroupedSumTranspose ListSoftmax ListSoftmaxGrad ListOuter ListProduct"
    )
    ops = {op.type for op in function.graph.get_operations()}
    assert ops >= {f"Flexops>{name}" for name in names.split()}
    for actual, wanted in zip(loaded.run(positions, features), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def train_as_stored(out, **options):
    """The run that was stopped after 3 steps to give run-0.2.checkpoint, with widths of (8,)."""
    x, y = np.divmod(np.arange(900), 30)
    roof = (x > 15) & (y > 10)
    attributes = {"classification": np.where(roof, 6, 2), "intensity": x * y % 7}
    cloud = fx.io.PointCloud(np.column_stack([x / 2, y / 2, 4 * roof]), attributes)
    return fx.segmentation.train(cloud, out, steps=5, verbose=False, **options)


def test_a_run_goes_on_from_a_released_checkpoint(tmp_path, monkeypatch):
    stored = shutil.copy(ROOT / "tests/stored/run-0.2.checkpoint", tmp_path / "m.checkpoint")
    with np.load(stored) as archive:
        arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
    rates = []
    monkeypatch.setattr(course, "VoxelSegmenter", partial(course.VoxelSegmenter, widths=(8,)))
    monkeypatch.setattr(course.Course, "validate", lambda _: 0.5)
    monkeypatch.setattr(fitting, "training_step", lambda *_: lambda _, r: rates.append(r) or 0)
    weights = train_as_stored(tmp_path / "m.keras", resume=True).segmenter.get_weights()
    assert len(rates) == 2
    # No step changed anything, so the model has the stored averages, which come last.
    for weight, average in zip(weights, arrays[-len(weights) :], strict=True):
        np.testing.assert_array_equal(weight, average)
