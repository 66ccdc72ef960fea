"""`resize` against ONNX's conformance cases and reference, and against `tf.image.resize`."""

import itertools

import numpy as np
import onnx
import onnx.backend.test.case.node.resize  # makes its cases; making every op's is slow
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference.ops.op_resize import Resize as OnnxResize

import tf_flexops as fx
from tests.helpers import assert_close, normal, with_gradients
from tf_flexops.ops.resize import COORDINATE_MODES, NEAREST_MODES

ONNX_CASES = {
    case.name.removeprefix("test_resize_"): case
    for case in onnx.backend.test.case.node._NodeTestCases
    if case.name.startswith("test_resize_")
}
NO_CROP = "`resize` has no region of interest"
UNFIT = {
    "tf_crop_and_resize": NO_CROP,
    "tf_crop_and_resize_axes_2_3": NO_CROP,
    "tf_crop_and_resize_axes_3_2": NO_CROP,
    "tf_crop_and_resize_extrapolation_value": NO_CROP,
    "downsample_sizes_nearest_not_smaller": "it rounds the length 1.5 up, and `scales` rounds down",
}
METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def as_our_call(node, inputs):
    """Translates a Resize node on NCHW input, with ONNX's defaults."""
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    given = {name: x.decode() if isinstance(x, bytes) else x for name, x in given.items()}
    images, request = inputs
    by_axis = dict(zip(given.pop("axes", range(4)), request, strict=True))
    pair = [by_axis[2], by_axis[3]]
    options = {"size" if node.input[-1] == "sizes" else "scales": pair}
    if policy := given.pop("keep_aspect_ratio_policy", None):
        choose = {"not_larger": min, "not_smaller": max}[policy]
        options = {"scales": [choose(np.divide(pair, images.shape[2:]))] * 2}
    options |= {
        "method": METHODS[given.pop("mode")],
        "coordinate_mode": given.pop("coordinate_transformation_mode", "half_pixel"),
        "nearest_mode": given.pop("nearest_mode", "round_prefer_floor"),
        "cubic_coeff": given.pop("cubic_coeff_a", -0.75),
    }
    return images, options | given


def test_every_onnx_case_is_accounted_for():
    assert len(ONNX_CASES) == 39
    assert UNFIT.keys() < ONNX_CASES.keys()


@pytest.mark.parametrize("name", [name for name in ONNX_CASES if name not in UNFIT])
def test_onnx_conformance(backend, name):
    case = ONNX_CASES[name]
    ((inputs, (expected,)),) = case.data_sets
    images, options = as_our_call(case.model.graph.node[0], inputs)
    assert_close(fx.resize(images, **options, data_format="channels_first"), expected, "float32")
    last = fx.resize(np.moveaxis(images, 1, 3), **options)
    assert_close(last, np.moveaxis(expected, 1, 3), "float32")


FILTERS = [{"mode": "nearest", "nearest_mode": mode} for mode in NEAREST_MODES] + [
    {"mode": mode, "antialias": antialias, "cubic_coeff_a": -0.625}
    for mode in ("linear", "cubic")
    for antialias in (0, 1)
]
REQUESTS = [
    ("sizes", [1, 2, 12, 4]),
    ("sizes", [1, 2, 1, 23]),
    ("scales", [1, 1, 0.6, 1.7]),
    ("scales", [1, 1, 2.25, 0.13]),
]


@pytest.mark.parametrize("mode", [mode for mode in COORDINATE_MODES if not mode.startswith("tf")])
def test_every_combination_against_onnx_reference(rng, mode):
    images = rng.normal(size=(1, 2, 6, 10))
    for attributes, exclude, (kind, request) in itertools.product(FILTERS, (0, 1), REQUESTS):
        names = ["X", "", "scales"] if kind == "scales" else ["X", "", "", "sizes"]
        attributes = attributes | {
            "coordinate_transformation_mode": mode,
            "exclude_outside": exclude,
        }
        node = onnx.helper.make_node("Resize", names, ["Y"], **attributes)
        # Not through ReferenceEvaluator, whose float32 attribute makes cubic weights float32.
        given = {kind: np.array(request), "keep_aspect_ratio_policy": "stretch"}
        (expected,) = OnnxResize._run(None, images, None, **given, **attributes)
        _, options = as_our_call(node, [images, request])
        output = fx.resize(images, **options, data_format="channels_first")
        assert_allclose(output, expected, rtol=0, atol=1e-12, err_msg=str(options), strict=True)


KEYS = {"method": "bicubic", "cubic_coeff": -0.5, "exclude_outside": True}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"method": "nearest"}, {"method": "nearest"}),
        ({"antialias": True, "exclude_outside": True}, {"antialias": True}),
        (KEYS | {"antialias": True}, {"method": "bicubic", "antialias": True}),
        (KEYS, {"method": "bicubic"}),
    ],
    ids=["bilinear", "nearest", "bilinear-antialias", "bicubic-antialias", "bicubic"],
)
def test_against_tf_image_resize(backend, rng, ours, theirs):
    inputs = {"images": normal(rng, (2, 12, 15, 3))}
    # TensorFlow rounds bicubic coordinates to 1/1024, which lengths that are powers of 2 survive.
    for size in [(32, 8), (4, 64), (12, 15), *([] if ours is KEYS else [(17, 11), (1, 37)])]:
        output_grad = normal(rng, (2, *size, 3))
        results = [
            with_gradients(
                lambda images, f=f, size=size, o=o: f(images, size, **o), inputs, output_grad
            )
            for f, o in [(fx.resize, ours), (tf.image.resize, theirs)]
        ]
        for actual, expected in zip(*map(tf.nest.flatten, results), strict=True):
            assert_close(actual, expected.numpy(), "float32", name=str(size))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"coordinate_mode": "asymmetric", "nearest_mode": "floor"}, {}),
        ({"coordinate_mode": "align_corners"}, {"align_corners": True}),
        (
            {"coordinate_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
            {"half_pixel_centers": True},
        ),
    ],
)
def test_against_tensorflows_other_nearest_modes(backend, rng, ours, theirs):
    labels = rng.integers(0, 1000, (2, 9, 14, 1), np.int32)
    for size in [(17, 5), (4, 28)]:
        expected = tf.raw_ops.ResizeNearestNeighbor(images=labels, size=size, **theirs)
        assert_array_equal(fx.resize(labels, size, method="nearest", **ours), expected, strict=True)
