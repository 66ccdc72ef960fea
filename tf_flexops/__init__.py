"""Fast, exact TensorFlow ops and Keras layers for deep learning on large point clouds."""

from tf_flexops import layers
from tf_flexops._library import built_with_cuda, library_path, simd_level
from tf_flexops.ops.convolution import flex_conv, flex_conv_transpose
from tf_flexops.ops.grouping import group
from tf_flexops.ops.packing import pack
from tf_flexops.ops.pooling import flex_pool, global_pool
from tf_flexops.ops.resize import resize
from tf_flexops.ops.search import Neighbors, knn

__version__ = "0.1.0"

__all__ = [
    "Neighbors",
    "built_with_cuda",
    "flex_conv",
    "flex_conv_transpose",
    "flex_pool",
    "global_pool",
    "group",
    "knn",
    "layers",
    "library_path",
    "pack",
    "resize",
    "simd_level",
]
