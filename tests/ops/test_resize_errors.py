"""Bad arguments of `resize`, its layer and its raw ops."""

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import traced
from tf_flexops._library import raw_ops

Invalid = tf.errors.InvalidArgumentError
IMAGES = np.zeros((2, 4, 5, 3), np.float32)
LONGEST = 2**31 - 1


def scaled(*scales):
    return {"size": None, "scales": scales}


# What the layer's constructor can refuse too.
BAD_OPTIONS = [
    ({"size": None}, ValueError, "exactly one of size and scales .* got neither"),
    ({"scales": (2, 2)}, ValueError, "exactly one of size and scales .* got both"),
    ({"size": (0, 3)}, ValueError, "size must be at least 1 .* got .?0"),
    ({"size": (3, -1)}, ValueError, "size must be at least 1 .* got .*-1"),
    ({"size": (2**31, 1)}, ValueError, "size must be .* below 2.*31, got .?2147483648"),
    ({"size": (2**70, 1)}, ValueError, "size "),
    ({"size": (2.5, 3)}, TypeError, "size must be .*integer"),
    ({"size": 4}, ValueError, r"size must (have shape \[2\]|be \(height, width\)), got"),
    ({"size": (1, 2, 3)}, ValueError, r"size must (have shape \[2\]|be \(height, width\)), got"),
    (scaled(np.nan, 1), ValueError, "scales must be .*finite, got .?nan"),
    (scaled(1, np.inf), ValueError, "scales must be .*finite, got .*inf"),
    (scaled(0, 1), ValueError, "scales must be positive.* got .0"),
    (scaled(1, -2), ValueError, "scales must be positive.* got .*-2"),
    (scaled(1, 1, 2, 2), ValueError, r"scales must (have shape \[2\]|be \(height, width\)), got"),
    (scaled("a", "b"), TypeError, "scales must be (real|a number), got"),
    ({"offsets": (0, np.nan)}, ValueError, "offsets must be finite, got .*nan"),
    ({"offsets": 1}, ValueError, r"offsets must (have shape \[2\]|be \(height, width\)), got"),
    ({"cubic_coeff": np.inf}, ValueError, "cubic_coeff must be finite, got inf"),
    ({"cubic_coeff": None}, TypeError, "cubic_coeff must be .*got None"),
    ({"method": "area"}, ValueError, "method must be one of 'nearest', .* got 'area'"),
    ({"method": 2}, ValueError, "method must be one of .* got 2"),
    ({"coordinate_mode": "tf_crop_and_resize"}, ValueError, "coordinate_mode must be one of"),
    ({"nearest_mode": "round"}, ValueError, "nearest_mode must be one of .* got 'round'"),
    ({"data_format": "NCHW"}, ValueError, "data_format must be one of .* got 'NCHW'"),
    ({"antialias": "no"}, TypeError, "antialias must be True or False, got 'no'"),
    ({"exclude_outside": 2}, TypeError, "exclude_outside must be True or False, got 2"),
    ({"antialias": True, "method": "nearest"}, ValueError, "antialias needs .* got 'nearest'"),
]
BAD_FOR_THE_IMAGES = [
    ({"images": IMAGES[0]}, ValueError, r"images must have shape \[B, H, W, C\], got \[4, 5, 3\]"),
    ({"images": 1.0, "data_format": "channels_first"}, ValueError, r"\[B, C, H, W\], got \[\]"),
    ({"images": IMAGES[:, :0]}, ValueError, r"images must have .* at least 1 .* got \[0, 5\]"),
    ({"images": np.zeros((0, 2**31, 1, 1))}, ValueError, r"images must have .* below 2\^31"),
    ({"images": IMAGES.astype(np.uint8)}, TypeError, "images must be floats unless .* got uint8"),
    ({"images": IMAGES.astype(np.complex64)}, TypeError, "images must be .* got complex64"),
    (scaled(0.2, 1), ValueError, "scales must give lengths of at least 1 .* takes 4 to 0"),
    (scaled(1, 1e300), ValueError, r"scales must give lengths .* below 2\^31, .* takes 5 to 5e"),
    (scaled(2**22, 2**22), ValueError, "scales must .* too large to address"),
    ({"size": (LONGEST, LONGEST)}, ValueError, "size must .* too large to address"),
]


@pytest.mark.parametrize(("changes", "error", "message"), BAD_OPTIONS + BAD_FOR_THE_IMAGES)
def test_eagerly_and_while_tracing(changes, error, message):
    def call():
        return fx.resize(**{"images": IMAGES, "size": (6, 7)} | changes)

    for run in (call, tf.function(call, autograph=False).get_concrete_function):
        with pytest.raises(error, match=message):
            run()


@pytest.mark.parametrize(("changes", "error", "message"), BAD_OPTIONS)
def test_in_the_layers_constructor(changes, error, message):
    with pytest.raises(error, match=message):
        fx.layers.Resize(**{"size": (6, 7)} | changes)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"size": np.int32([3, 0])}, r"size must be at least 1 and below 2\^31, got \[3, 0\]"),
        ({"size": np.int32([3])}, r"size must have shape \[2\], got \[1\]"),
        ({"size": np.uint64([2**63, 1])}, r"size must be at least 1 and below 2\^31"),
        ({"size": np.int64([LONGEST, LONGEST])}, "too large to address"),
        ({"scales": np.float32([1, np.nan])}, "scales must be positive and finite"),
    ],
)
def test_values_that_show_only_when_a_graph_runs(inputs, message):
    inputs = tf.nest.map_structure(tf.constant, inputs | {"images": IMAGES})
    with pytest.raises(Invalid, match=message):
        traced(fx.resize, inputs, "nothing")(inputs)


SHARED = {"size": [6, 7], "scales": [1.5, 1.5], "offsets": [0, 0], "cubic_coeff": -0.75}
RAW_CALLS = {
    "resize": {"images": IMAGES},
    "resize_grad": {"output_grad": np.ones((2, 6, 7, 3), np.float32), "images_shape": IMAGES.shape},
}
RAW_FAULTS = [
    ({"method": "area"}, "'method'"),
    ({"coordinate_mode": "corners"}, "'coordinate_mode'"),
    ({"nearest_mode": "round"}, "'nearest_mode'"),
    ({"data_format": "NHWC"}, "'data_format'"),
    ({"method": "nearest", "antialias": True}, "antialias needs method"),
    ({"size": [6, -7]}, "size must be at least 1"),
    ({"size": np.int64([])}, "size must have shape"),
    ({"by_scales": True, "scales": []}, "scales must have shape"),
    ({"by_scales": True, "scales": [1.5, np.nan]}, "scales must be positive and finite"),
    ({"offsets": []}, "offsets must have shape"),
    ({"offsets": [np.inf, 0]}, "offsets must be finite"),
    ({"cubic_coeff": []}, "cubic_coeff must have shape"),
]


def call_raw(name, changes):
    return getattr(raw_ops, f"flexops_{name}")(**SHARED | RAW_CALLS[name] | changes)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [(name, *fault) for name in RAW_CALLS for fault in RAW_FAULTS]
    + [("resize", {"images": IMAGES.astype(np.int32)}, "images must be floats unless")]
    + [
        ("resize_grad", *fault)
        for fault in [
            ({"output_grad": IMAGES}, r"output_grad must have shape \[2, 6, 7, 3\], got \[2, 4"),
            ({"output_grad": IMAGES[0]}, r"output_grad must have shape \[B, H, W, C\]"),
            ({"images_shape": [3, 4, 5, 3]}, r"output_grad must have shape \[3, 6, 7, 3\]"),
            ({"images_shape": [2, 4, 5, 9]}, r"output_grad must have shape \[2, 6, 7, 9\]"),
            ({"by_scales": True, "images_shape": [2, 9, 5, 3]}, r"shape \[2, 13, 7, 3\]"),
            ({"images_shape": [4, 5]}, r"images_shape must have shape \[4\]"),
            ({"images_shape": [-1, 4, 5, 3]}, "images_shape must not be negative"),
            ({"images_shape": [2, 0, 5, 3]}, "height and width of at least 1"),
            ({"images_shape": [2, 2**40, 5, 3]}, r"height and width below 2\^31"),
            ({"images_shape": [2, LONGEST, LONGEST, 3]}, "too large to address"),
        ]
    ],
)
def test_raw_ops(name, changes, message):
    call_raw(name, {})
    with pytest.raises(Invalid, match=message):
        call_raw(name, changes)
