"""What saved models depend on. These tables may be added to, but never changed."""

import shutil
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import tf_flexops as fx
from tests.helpers import ROOT
from tests.layers.layer_cases import LAYER_CASES, apply
from tf_flexops.segmentation import course, fitting

CONV = "features:T positions:P query_positions:P neighbors:int32"
LISTS = "neighbors:int32 neighbor_splits:int64"
INVERSE = "inverse:int32 inverse_splits:int64"
SAMPLES = "num_samples:int64 row_splits:int64"
RESIZING = "size:S scales:float64 offsets:float64 cubic_coeff:float64"
RESIZE_MODES = (
    "by_scales=False method=bilinear coordinate_mode=half_pixel nearest_mode=round_prefer_ceil "
    "antialias=False exclude_outside=False data_format=channels_last S T"
)
# Inputs, outputs, and attributes with their defaults, which a saved graph leaves out.
OPS = {
    "Knn": (
        "points:T queries:T radius:T row_splits:int64 query_row_splits:int64",
        "indices:int32 distances:T",
        "k self_query=False packed=False method=auto T",
    ),
    "KnnGrad": (
        f"points:T queries:T neighbors:int32 {INVERSE} distances:T distances_grad:T",
        "points_grad:T queries_grad:T",
        "T",
    ),
    "FlexConv": (f"{CONV} theta:T bias:T", "output:T counts:int32", "normalize=False T P"),
    "FlexConvTranspose": (
        f"{CONV} theta:T bias:T {INVERSE}",
        "output:T counts:int32",
        "normalize=False T P",
    ),
    "FlexConvWeightGrad": (f"{CONV} output_grad:T", "theta_grad:T bias_grad:T", "T P"),
    "FlexConvOffsetGrad": (
        f"{CONV} neighbor_splits:int64 theta:T output_grad:T",
        "offsets_grad:P",
        "ragged=False T P",
    ),
    "FlexPool": (f"features:T {LISTS}", "output:T counts:int32", "reduction=max ragged=False T"),
    "FlexPoolWinners": (f"features:T {LISTS}", "winners:int32", "ragged=False T"),
    "FlexPoolMaxGrad": (f"output_grad:T winners:int32 {INVERSE}", "features_grad:T", "T"),
    "Group": ("values:T indices:int32 fill_value:T", "output:T", "T"),
    "InvertNeighbors": (f"points:T {LISTS}", INVERSE, "ragged=False by_slot=False T"),
    "CheckRowSplits": ("values:T row_splits:int64", "checked:int64", "T"),
    "Cumsum": (
        "x:T row_splits:int64",
        "output:T",
        "axis=0 exclusive=False reverse=False packed=False T",
    ),
    "OneHot": ("indices:I depth:int64 on_value:T off_value:T", "output:T", "axis=-1 T I"),
    "Permute": ("x:T", "output:T", "layout output_layout T"),
    "Resize": (f"images:T {RESIZING}", "output:T", RESIZE_MODES),
    "ResizeGrad": (f"output_grad:T {RESIZING} images_shape:int64", "images_grad:T", RESIZE_MODES),
    "FarthestPointSample": (f"points:T {SAMPLES}", "indices:int32", "packed=False T"),
    "HighestScores": (f"scores:float64 {SAMPLES}", "indices:int32", "packed=False"),
    "Voxelize": ("points:T voxel_size:T row_splits:int64", "voxels:int32 voxel_splits:int64", "T"),
    "VoxelMeans": ("features:T voxels:int32 num_voxels:int64", "means:T counts:int32", "T"),
    "WeightedSum": ("features:T neighbors:int32 weights:W", "output:T", "T W"),
    "WeightedSumTranspose": (f"features:T neighbors:int32 weights:W {INVERSE}", "output:T", "T W"),
    "NeighborDots": ("features:T neighbors:int32 rows:T", "dots:W", "T W"),
    "Normals": ("points:T neighbors:int32", "normals:T", "T"),
    "KnnBruteforce": (
        "position:T",
        "indices:int32 distances:T timings:T",
        "K return_timings=False T",
    ),
}
CONV_CONFIG = (
    "filters activation use_bias normalize offset_scale kernel_initializer bias_initializer "
    "kernel_regularizer bias_regularizer activity_regularizer kernel_constraint bias_constraint"
)
CONFIGS = {
    "KNN": "k radius return_distances",
    "FlexConv": CONV_CONFIG,
    "FlexConvTranspose": CONV_CONFIG,
    "FlexPool": "reduction",
    "Group": "fill_value",
    "GlobalPool": "reduction",
    "Downsample": "ratio method seed",
    "VoxelDownsample": "voxel_size",
    "KNNInterpolate": "k",
    "Resize": (
        "size scales method coordinate_mode nearest_mode cubic_coeff antialias exclude_outside "
        "offsets data_format"
    ),
    "Cumsum": "axis exclusive reverse",
    "OneHot": "depth on_value off_value axis",
    "FilterEncode": "layout",
    "FilterDecode": "layout",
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


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    inputs, outputs, attributes = OPS[name]
    op = op_def_registry.get(name if name == "KnnBruteforce" else f"Flexops>{name}")
    assert describe_arguments(op.input_arg) == inputs
    assert describe_arguments(op.output_arg) == outputs
    assert set(map(describe_attribute, op.attr)) == set(attributes.split())
    assert not op.is_stateful


@pytest.mark.parametrize("name", fx.layers.__all__)
def test_layer_name_and_config(name):
    assert keras.saving.get_registered_object(f"tf_flexops>{name}") is getattr(fx.layers, name)
    keys = LAYER_CASES[name].make().get_config().keys()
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
    expected = []
    if filters := case.config.get("filters"):
        expected = [("position_theta", (3, 5, filters)), ("position_bias", (5, filters))]
        expected += [("feature_bias", (filters,))] * case.config.get("use_bias", True)
    assert [(weight.name, weight.shape) for weight in layer.weights] == expected


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("labeller-0.1", 1e-5), ("classifier-0.1", 1e-5), ("labeller-0.2", 1e-3)],
)
def test_a_released_model_gives_the_logits_that_it_gave(name, tolerance):
    *inputs, logits = np.load(ROOT / "tests" / "stored" / f"{name}.npz").values()
    model = keras.saving.load_model(ROOT / "tests" / "stored" / f"{name}.keras")
    np.testing.assert_allclose(model(inputs), logits, atol=tolerance)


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
