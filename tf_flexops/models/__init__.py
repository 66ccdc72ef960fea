"""Networks made of the layers."""

from tf_flexops.models._export import export
from tf_flexops.models.classifier import FlexClassifier
from tf_flexops.models.labeller import LidarLabeller
from tf_flexops.models.segmenter import FlexSegmenter
from tf_flexops.models.voxel_segmenter import VoxelSegmenter

__all__ = ["FlexClassifier", "FlexSegmenter", "LidarLabeller", "VoxelSegmenter", "export"]
