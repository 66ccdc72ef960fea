"""Classifies LiDAR scans, and trains and scores the models that classify them.

These functions do everything that the `flexops` command does. Reading most files and their
coordinate systems needs the extra `[cli]`.
"""

from tf_flexops.segmentation.batch import FilesFailed
from tf_flexops.segmentation.crops import Crops, augment
from tf_flexops.segmentation.description import info
from tf_flexops.segmentation.evaluation import evaluate
from tf_flexops.segmentation.labelling import classify
from tf_flexops.segmentation.prediction import predict
from tf_flexops.segmentation.scenes import generate_scene
from tf_flexops.segmentation.sources import Labelled
from tf_flexops.segmentation.storage import export, load
from tf_flexops.segmentation.tiles import Labels
from tf_flexops.segmentation.training import train

__all__ = [
    "Crops",
    "FilesFailed",
    "Labelled",
    "Labels",
    "augment",
    "classify",
    "evaluate",
    "export",
    "generate_scene",
    "info",
    "load",
    "predict",
    "train",
]
