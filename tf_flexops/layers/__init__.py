"""Keras 3 layers over the ops. Each takes its tensors as one list."""

from tf_flexops.layers.attention import NeighborAttention, PointTransformer
from tf_flexops.layers.cells import Voxelize, VoxelNeighbors
from tf_flexops.layers.convolution import FlexConv, FlexConvTranspose
from tf_flexops.layers.edges import EdgeConv, SetAbstraction
from tf_flexops.layers.grouping import Group
from tf_flexops.layers.kernel_points import KPConv
from tf_flexops.layers.normalization import PointBatchNormalization
from tf_flexops.layers.offsets import RelativePositions
from tf_flexops.layers.packing import Pack, Unpack
from tf_flexops.layers.pooling import FlexPool, GlobalPool
from tf_flexops.layers.resize import Resize
from tf_flexops.layers.sampling import Downsample, KNNInterpolate, VoxelDownsample
from tf_flexops.layers.search import KNN, RadiusSearch
from tf_flexops.layers.sparse import SparseConv, SparseConvTranspose
from tf_flexops.layers.tensors import Cumsum, FilterDecode, FilterEncode, OneHot

__all__ = [
    "KNN",
    "Cumsum",
    "Downsample",
    "EdgeConv",
    "FilterDecode",
    "FilterEncode",
    "FlexConv",
    "FlexConvTranspose",
    "FlexPool",
    "GlobalPool",
    "Group",
    "KNNInterpolate",
    "KPConv",
    "NeighborAttention",
    "OneHot",
    "Pack",
    "PointBatchNormalization",
    "PointTransformer",
    "RadiusSearch",
    "RelativePositions",
    "Resize",
    "SetAbstraction",
    "SparseConv",
    "SparseConvTranspose",
    "Unpack",
    "VoxelDownsample",
    "VoxelNeighbors",
    "Voxelize",
]
