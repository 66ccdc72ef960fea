"""The share of a scene's labels that must outlast each of the things that surveys do to it."""

import numpy as np

from benchmarks.hardships import HARDSHIPS
from tf_flexops.segmentation import classify

AGREEMENTS = {
    "low noise": 0.997,
    "high noise": 0.997,
    "clumps of low noise": 0.997,
    "no-data values": 0.999,
    "feet": 0.999,
    "degrees": 0.97,
    "intensity ÷ 16": 0.998,
    "every point twice": 0.998,
    "no intensity": 0.96,
    "no return numbers": 0.96,
}


def check_agreement(model, scene, name):
    cloud, units = HARDSHIPS[name](scene)
    codes = classify(cloud, model, units=units).codes[: len(scene)]
    assert np.mean(codes == classify(scene, model).codes) >= AGREEMENTS[name]
