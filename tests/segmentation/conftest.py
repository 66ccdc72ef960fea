from functools import partial

import pytest

import tf_flexops as fx
from tests.segmentation.helpers import MAP_ORIGIN, changed
from tf_flexops.segmentation import course


@pytest.fixture
def small_network(monkeypatch):
    """Most of a short run goes into tracing, which takes longer with each scale."""
    monkeypatch.setattr(course, "VoxelSegmenter", partial(course.VoxelSegmenter, widths=(16, 16)))


@pytest.fixture(scope="session")
def scene():
    """A generated village on a map, with all that the built-in model uses."""
    cloud = fx.segmentation.generate_scene(106, size=60, density=10)
    return changed(cloud, cloud.positions + MAP_ORIGIN)


@pytest.fixture(scope="session")
def builtin():
    return fx.segmentation.load()
