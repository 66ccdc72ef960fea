"""Files that are never in memory whole, with the limits made small."""

import os
import resource

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import ROOT
from tests.segmentation.helpers import write_las
from tests.segmentation.surveys import part
from tf_flexops.io import _las, _values
from tf_flexops.segmentation import classify, context, evaluate, pages, predict, scanfiles
from tf_flexops.segmentation.boxes import gaps

pytestmark = pytest.mark.filterwarnings("ignore:.*may do worse")
SMALL = {"tile_points": 10_000}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(scanfiles, "REGION_POINTS", 10_000)
    monkeypatch.setattr(scanfiles, "WHOLE_POINTS", 10_000)
    monkeypatch.setattr(_values, "BLOCK", 7_000)
    monkeypatch.setattr(pages, "_PAGE", 128)


@pytest.fixture
def large(scene, tmp_path):
    return write_las(tmp_path / "large.laz", scene, "EPSG:2154", extended=True)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_streamed_file_is_the_whole_one_with_new_classes(rng, large, monkeypatch, shuffled):
    cloud = fx.io.read(large)
    order = rng.permutation(len(cloud)) if shuffled else np.argsort(cloud.positions[:, 0])
    cloud = part(cloud, order)
    cloud.attributes["classification"][::50], cloud.attributes["withheld"][7::50] = 9, 1
    fx.io.write(large, cloud)
    whole = classify(cloud, keep=[9])

    taken, take = [], _las.Reader.take
    with monkeypatch.context() as patch:
        patch.setattr(_las.Reader, "take", lambda self, n: taken.append(n) or take(self, n))
        labels = predict(large, large, keep=[9], confidence=True, **SMALL)  # in place
    assert max(taken) == 7_000 < len(cloud) / 4
    assert np.mean(labels.codes == whole.codes) > 0.995
    for stay in (slice(0, None, 50), slice(7, None, 50)):
        assert_array_equal(labels.codes[stay], cloud.attributes["classification"][stay])

    cloud.attributes |= {"classification": labels.codes, "confidence": labels.confidence}
    fx.io.write(expected := large.with_name("expected.laz"), cloud)
    assert large.read_bytes() == expected.read_bytes()


@pytest.mark.filterwarnings("ignore:.*is written without")
def test_a_streamed_file_is_scored_drawn_and_written_in_another_format(large, scene, tmp_path):
    labels = predict(large, tmp_path / "a.npz", plot=tmp_path / "a.png", **SMALL)
    assert_array_equal(fx.io.read(tmp_path / "a.npz").attributes["classification"], labels.codes)
    report = evaluate(large, plot=tmp_path / "b.png", **SMALL)
    assert report["accuracy"] == np.mean(labels.codes == scene.attributes["classification"])
    assert all((tmp_path / name).stat().st_size for name in ("a.png", "b.png"))


def test_points_without_a_place_and_outliers_keep_their_rows(scene, tmp_path):
    cloud = part(scene, np.arange(len(scene)))
    cloud.positions[::100] = np.nan
    cloud.positions[1::1000, 2] = -9999
    cloud.positions[2::5000] = [3e38, -3e38, 0]
    cloud.positions[3::5000, :2] = 0
    labels, whole = predict(cloud, tmp_path / "a.ply", **SMALL), classify(cloud)
    assert_array_equal(labels.confidence == 0, np.isnan(cloud.positions[:, 0]))
    assert np.mean(labels.codes == whole.codes) > 0.995


@pytest.mark.parametrize("spots", [1, 2])
def test_points_on_one_spot_are_all_labelled(rng, tmp_path, spots):
    positions = np.column_stack(
        [rng.integers(0, spots, 25_000), np.zeros(25_000), rng.random(25_000)]
    )
    assert predict(fx.io.PointCloud(positions), tmp_path / "a.ply", **SMALL).confidence.min() > 0


def test_the_points_around_a_region_are_limited_to_the_nearest(large, tmp_path, monkeypatch):
    whole = classify(large)
    monkeypatch.setattr(context, "_MOST_NEARBY", 4_000)
    sizes, label = [], scanfiles.label_points
    monkeypatch.setattr(
        scanfiles,
        "label_points",
        lambda *given: sizes.append((len(given[1]), len(given[-1].positions))) or label(*given),
    )
    labels = predict(large, tmp_path / "a.laz", **SMALL)
    assert {around for _, around in sizes} == {4_000}
    assert max(own for own, _ in sizes) < 11_000
    assert np.mean(labels.codes == whole.codes) > 0.99


def test_a_model_of_version_0_1_gets_the_terrain_of_the_whole_file(large, tmp_path):
    model = fx.segmentation.load(ROOT / "tests" / "stored" / "labeller-0.1.keras")

    # Its own network is untrained, and samples at random. This one shows the terrain that it gets.
    def decide(positions, attributes, terrain):
        height = tf.reduce_mean(terrain.heights(positions), 1) / 5
        return tf.stack([height, 0 * height], 1), tf.cast(height > 1, tf.int32)

    model.decide = decide
    streamed, whole = predict(large, tmp_path / "a.laz", model, **SMALL), classify(large, model)
    assert whole.confidence.std() > 0.05
    assert np.mean(np.abs(streamed.confidence - whole.confidence) < 0.01) > 0.98


def test_pages_give_back_every_point_of_a_box_and_few_others(rng):
    records = np.zeros(20_000, [("position", float, (3,)), ("row", int)])
    records["position"], records["row"] = rng.uniform(0, 100, (20_000, 3)), np.arange(20_000)
    store = pages.Pages(pages.Shelf(), records.dtype)
    for half in np.split(records, 2):
        store.add(half)
    box = np.array([[20.0, 30], [35, 40]])
    found = np.concatenate(list(store.near(box, 5)))
    wanted = records[gaps(records["position"], records["position"], box) <= 5]
    assert set(wanted["row"]) <= set(found["row"])
    assert len(found) < 3 * len(wanted)
    assert_array_equal(np.sort(store.everything(), order="row"), records)


def test_a_file_that_changes_between_the_passes_is_refused(large, tmp_path, monkeypatch):
    label = scanfiles.label_points
    monkeypatch.setattr(
        scanfiles, "label_points", lambda *given: os.utime(large, (1, 1)) or label(*given)
    )
    with pytest.raises(ValueError, match="changed while it was in use"):
        predict(large, tmp_path / "a.laz", **SMALL)
    assert list(tmp_path.iterdir()) == [large]


def test_a_full_temporary_folder_is_named(large, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(ValueError, match=r"cannot keep points in /.*: File too large; TMPDIR"):
            predict(large, tmp_path / "a.laz", **SMALL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
