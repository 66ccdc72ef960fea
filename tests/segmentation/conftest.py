import pytest

import tf_flexops as fx
from tests.segmentation.helpers import MAP_ORIGIN, changed, use_a_small_network


@pytest.fixture
def small_network(monkeypatch):
    use_a_small_network(monkeypatch)


@pytest.fixture(scope="session")
def scene():
    """A generated village on a map, with all that the built-in model uses."""
    cloud = fx.segmentation.generate_scene(106, size=60, density=10)
    return changed(cloud, cloud.positions + MAP_ORIGIN)


@pytest.fixture(scope="session")
def builtin():
    return fx.segmentation.load()
