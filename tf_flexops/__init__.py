"""Fast, exact TensorFlow ops and Keras layers for deep learning on large point clouds.

The examples in the docstrings assume these imports:

```python
import keras
import numpy as np
import tensorflow as tf
import tf_flexops as fx
```

The ops are functions of `fx` itself. `fx.layers` wraps them as Keras layers, and `fx.models` has
whole networks. `fx.io` reads and writes files, `fx.segmentation` classifies LiDAR scans, and
`fx.compat` has the interface of the original Flex-Convolution.
"""

from tf_flexops import _backend  # noqa: F401

# isort: split
from tf_flexops import _idle_gpu, compat, io, layers, losses, models, segmentation
from tf_flexops._library import built_with_cuda, library_path, simd_level
from tf_flexops._version import __version__ as __version__
from tf_flexops.ops.attention import neighbor_attention, softmax_pool
from tf_flexops.ops.convolution import flex_conv, flex_conv_transpose
from tf_flexops.ops.cumsum import cumsum
from tf_flexops.ops.geometry import chamfer_distance, estimate_normals
from tf_flexops.ops.grouping import group
from tf_flexops.ops.interpolation import knn_interpolate
from tf_flexops.ops.kernel_points import kernel_point_conv
from tf_flexops.ops.layouts import filter_decode, filter_encode
from tf_flexops.ops.offsets import relative_positions
from tf_flexops.ops.one_hot import one_hot
from tf_flexops.ops.packing import pack
from tf_flexops.ops.pooling import flex_pool, global_pool
from tf_flexops.ops.radius import radius_search
from tf_flexops.ops.resize import resize
from tf_flexops.ops.sampling import farthest_point_sample, inverse_density_sample
from tf_flexops.ops.search import Neighbors, knn
from tf_flexops.ops.sparse import sparse_conv
from tf_flexops.ops.voxel_neighbors import voxel_neighbors
from tf_flexops.ops.voxelize import VoxelGrid, voxelize
from tf_flexops.ops.voxels import Voxels, voxel_downsample

_idle_gpu.warn_of_missing_kernels()

__all__ = [
    "Neighbors",
    "VoxelGrid",
    "Voxels",
    "built_with_cuda",
    "chamfer_distance",
    "compat",
    "cumsum",
    "estimate_normals",
    "farthest_point_sample",
    "filter_decode",
    "filter_encode",
    "flex_conv",
    "flex_conv_transpose",
    "flex_pool",
    "global_pool",
    "group",
    "inverse_density_sample",
    "io",
    "kernel_point_conv",
    "knn",
    "knn_interpolate",
    "layers",
    "library_path",
    "losses",
    "models",
    "neighbor_attention",
    "one_hot",
    "pack",
    "radius_search",
    "relative_positions",
    "resize",
    "segmentation",
    "simd_level",
    "softmax_pool",
    "sparse_conv",
    "voxel_downsample",
    "voxel_neighbors",
    "voxelize",
]
