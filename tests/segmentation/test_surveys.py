"""What surveys do to a labeller: the built-in one, and one that is trained here."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from benchmarks.hardships import HARDSHIPS, large_roof
from tests.segmentation.agreements import AGREEMENTS, check_agreement
from tests.segmentation.helpers import changed, write_las
from tf_flexops.segmentation import classify, evaluate, generate_scene

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module", params=["builtin", pytest.param("trained", marks=pytest.mark.slow)])
def model(request, builtin, scene):
    if request.param == "builtin":
        return builtin
    others = [generate_scene(seed, size=60, density=10) for seed in (4, 9, 10)]
    # So short a run needs a larger share of scenes to meet much steep land.
    return fx.segmentation.train([scene, *others], None, steps=150, generated=0.5, verbose=False)


@pytest.fixture(scope="module")
def clean(model, scene):
    return classify(scene, model).codes


@pytest.mark.parametrize("name", AGREEMENTS)
def test_the_labels_hardly_change(model, scene, name):
    check_agreement(model, scene, name)


@pytest.mark.parametrize(
    "name",
    ["a 50% slope", "a 10 m cliff", "terraces, 2 m high and 10 m wide", "a tenth of the points"],
)
def test_ground_stays_ground(model, scene, name):
    assert evaluate(HARDSHIPS[name](scene).cloud, model)["iou"]["2"] > 0.9


@pytest.mark.parametrize("density", [0.5, 6])
def test_a_large_roof_is_a_building(builtin, density):
    """A new model needs minutes to learn this, so a slow test of the command checks one."""
    recall = evaluate(large_roof(density), builtin)["recall"]
    assert min(recall["6"], recall["2"]) > 0.9


def test_flagged_points_take_no_part_and_keep_their_class(model, scene, clean):
    # A dense sheet under the ground, which no test of isolation would catch.
    sheet = scene.positions[:3000] - [0, 0, 4]
    attributes = {name: np.r_[v, v[:3000]] for name, v in scene.attributes.items()}
    attributes["classification"][len(scene) :] = flags = np.resize([7, 18, 11], 3000)
    attributes["withheld"] = attributes["classification"] == 11
    cloud = fx.io.PointCloud(np.vstack([scene.positions, sheet]), attributes)
    codes, confidence = classify(cloud, model)
    assert_array_equal(codes, np.r_[clean, flags])
    assert_array_equal(confidence[len(scene) :], 1)


def test_a_file_in_feet_keeps_its_coordinates(model, scene, clean, tmp_path):
    feet = changed(scene, scene.positions * [1, 1, 3937 / 1200])
    source = write_las(tmp_path / "in.laz", feet, "EPSG:26915+6360")
    fx.segmentation.predict(source, tmp_path / "out.laz", model)
    result = fx.io.read(tmp_path / "out.laz")
    assert_array_equal(result.positions, fx.io.read(source).positions)
    assert np.mean(result.attributes["classification"] == clean) > 0.995


def test_tiles_agree_with_one_pass(model, scene, clean):
    assert np.mean(classify(scene, model, tile_points=9000).codes == clean) > 0.99


def test_the_built_in_model_marks_noise(builtin, scene):
    for name, code in [("low noise", 7), ("clumps of low noise", 7), ("no-data values", 7)]:
        assert (
            np.mean(classify(HARDSHIPS[name](scene).cloud, builtin).codes[len(scene) :] == code)
            > 0.6
        )
    codes = classify(HARDSHIPS["high noise"](scene).cloud, builtin).codes
    assert np.mean(codes[len(scene) :] == 18) > 0.6
    assert np.isin(codes[: len(scene)], [7, 18]).mean() < 1e-3


def test_sparse_forest_floor_is_not_noise(builtin, rng):
    """One point in 150 gets through a closed canopy."""
    plan, on_floor = rng.uniform(0, 60, (54_000, 2)), np.arange(54_000) < 360
    z = np.where(on_floor, 0, rng.uniform(15, 22, len(plan))) + 0.2 * plan[:, 0]
    codes = classify(fx.io.PointCloud(np.column_stack([plan, z])), builtin).codes
    assert np.mean(codes[on_floor] == 2) > 0.85
    assert np.mean(codes[~on_floor] == 5) > 0.99


@pytest.mark.parametrize(
    ("density", "share", "depths"),
    [
        (100, 0.001, (5, 30)),
        (30, 0.003, (5, 30)),
        (5, 0.01, (5, 30)),
        (10, 0.01, (150, 150)),
        (1, 0.2, (9999, 9999)),
    ],
)
def test_much_noise_does_not_become_the_ground(builtin, rng, density, share, depths):
    positions = rng.random((60_000, 3)) * [*[(60_000 / density) ** 0.5] * 2, 0.05] + 100
    moved = rng.random(len(positions)) < share
    positions[moved, 2] -= rng.uniform(*depths, moved.sum())
    codes = classify(fx.io.PointCloud(positions), builtin).codes
    assert np.mean(codes[~moved] == 2) > 0.99
    assert np.mean(codes[moved] == 7) > 0.7


@pytest.mark.xfail(strict=True, reason="docs/builtin.md lists this fault")
def test_bare_land_above_a_quarry_is_not_a_roof(builtin, rng):
    """A smooth hill, with benches on one side and a cutting on another."""
    x, y = rng.uniform(-250, 250, (2, 60_000))
    benches = 12 * np.clip((y + 15 * np.sin(x / 40) - 40) // 35, 0, 3)
    z = -2e-4 * (x**2 + y**2) - benches - 6 * (np.abs(x + 0.3 * y + 120) < 10)
    cloud = fx.io.PointCloud(np.column_stack([x, y, rng.normal(z, 0.03)]))
    assert np.mean(classify(cloud, builtin).codes == 2) > 0.95
