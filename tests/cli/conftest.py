from tests.segmentation.conftest import builtin, scene, small_network  # noqa: F401
