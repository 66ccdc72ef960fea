"""`classify`, `predict` and `evaluate`: their results, their warnings, and models of 0.1."""

import gc
import json
import weakref

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import ROOT
from tests.segmentation.helpers import changed, write_las
from tf_flexops.segmentation import classify, evaluate, storage
from tf_flexops.segmentation.scores import Confusion


def test_the_built_in_model_is_small_and_each_load_is_a_copy(builtin):
    assert storage.BUILTIN_PATH.stat().st_size <= 3_000_000
    assert builtin.classes == (1, 2, 3, 4, 5, 6)
    assert builtin is not storage.as_model(None)


@pytest.mark.filterwarnings("error::UserWarning")
def test_calling_exporting_and_classifying_agree(builtin, scene, tmp_path):
    cloud = changed(scene)
    cloud.positions[0], cloud.positions[1, 2] = np.nan, -9999
    before = changed(cloud)
    codes, confidence = classify(cloud, builtin)
    assert (codes[0], confidence[0], codes[1]) == (0, 0, 7)
    assert_array_equal(cloud.positions, before.positions)
    assert_array_equal(cloud.attributes["classification"], before.attributes["classification"])

    table = np.float32([cloud.attributes[name] for name in builtin.attributes]).T
    fx.segmentation.export(builtin, tmp_path)
    exported = tf.saved_model.load(tmp_path)
    served = exported.serve(cloud.positions, table)
    assert_array_equal(served["labels"], np.r_[-1, codes[1:]])
    assert_allclose(served["logits"], builtin([cloud.positions, table]), atol=1e-3)
    best = np.max(tf.nn.softmax(served["logits"]), 1)
    assert_allclose(np.where(codes > 6, 1, best)[1:], confidence[1:], atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "positions",
    [
        np.zeros((0, 3)),
        np.ones((1, 3)),
        np.ones((500, 3)),
        np.full((9, 3), np.nan),
        np.full((9, 3), -3.4028235e38),
        np.outer(np.arange(300), [0, 0, 0.1]),
        np.outer(np.arange(300), [1e5, 0, 0]),
    ],
)
def test_degenerate_clouds(builtin, positions):
    codes, confidence = classify(fx.io.PointCloud(positions), builtin)
    assert_array_equal(codes == 0, np.isnan(positions[:, 0]))
    assert np.all((confidence >= 0) & (confidence <= 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: changed(c, intensity=None), "has no 'intensity', so the model does without"),
        (lambda c: changed(c, intensity=np.zeros(len(c))), "'intensity' of the cloud is constant"),
        (lambda c: changed(c, c.positions * 100), r"point spacing of the cloud is \d\d m"),
        (lambda c: changed(c, c.positions / 100), r"point spacing of the cloud is 0.00\d+ m"),
    ],
)
def test_what_differs_from_the_training_data_is_named(builtin, scene, change, message):
    with pytest.warns(UserWarning, match=message) as caught:
        classify(change(scene), builtin)
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_constant_attribute_is_a_missing_one(builtin, scene):
    zeros, ones = np.zeros(len(scene)), np.ones(len(scene))
    constant = changed(scene, intensity=zeros, return_number=ones, number_of_returns=ones)
    expected = classify(fx.io.PointCloud(scene.positions), builtin)
    assert_array_equal(classify(constant, builtin).confidence, expected.confidence)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_of_0_1_keeps_its_labels_and_is_not_rescaled(tmp_path):
    positions, table, logits = np.load(ROOT / "tests/stored/labeller-0.1.npz").values()
    model = fx.segmentation.load(ROOT / "tests/stored/labeller-0.1.keras")
    cloud = fx.io.PointCloud(positions, dict(zip(model.attributes, table.T, strict=True)))
    expected = np.where(np.isfinite(positions).all(1), np.take(model.classes, logits.argmax(1)), 0)
    assert_array_equal(classify(cloud, model).codes, expected)
    with pytest.warns(UserWarning, match="does not know its own, so nothing is rescaled"):
        assert_array_equal(classify(cloud, model, units="foot").codes, expected)
    with pytest.raises(ValueError, match="which the model needs"):
        classify(fx.io.PointCloud(positions), model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_evaluate_renames_both_sides_and_scores_each_file(builtin, scene, tmp_path):
    path = write_las(tmp_path / "a.laz", scene)
    wrong = changed(scene, classification=np.full(len(scene), 6))
    report = evaluate([path, wrong], builtin, map={3: 1, 4: 1, 5: 1})
    assert report == json.loads(json.dumps(report))
    assert report["classes"] == [1, 2, 6]
    first, second = report["files"]
    assert_array_equal(report["confusion"], np.add(first["confusion"], second["confusion"]))
    groups = np.array([0, 1, 2, 1, 1, 1, 6, 7, *[18] * 11])
    same = groups[classify(path, builtin).codes] == groups[scene.attributes["classification"]]
    assert (first["file"], first["accuracy"]) == (str(path), same.mean())


def test_scores():
    confusion = Confusion([2, 5, 6])
    confusion.add(np.array([2, 2, 2, 2, 6, 9]), np.array([2, 2, 6, 7, 6, 5]))
    assert confusion.as_dict() == {
        "mean_iou": 0.5,
        "accuracy": 0.6,
        "iou": {"2": 0.5, "5": None, "6": 0.5},
        "precision": {"2": 1, "5": None, "6": 0.5},
        "recall": {"2": 0.5, "5": None, "6": 1},
        "classes": [2, 5, 6],
        "confusion": [[2, 0, 1], [0, 0, 0], [0, 0, 1]],
        "called_noise": [1, 0, 0],
        "scored_points": 5,
        "left_out_points": 1,
    }


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": [2.5]}, ValueError, "keep must hold whole class codes"),
        ({"keep": "9"}, ValueError, "keep must hold whole class codes"),
        ({"units": "degree,degree"}, ValueError, "units must be"),
        ({"tile_points": 0}, ValueError, "tile_points must be at least 1"),
        ({"model": 3}, TypeError, "model must be a LidarLabeller or its path"),
        ({"cloud": np.ones((4, 3))}, TypeError, "a path or a PointCloud, got ndarray"),
    ],
)
def test_bad_arguments(builtin, scene, options, error, message):
    with pytest.raises(error, match=message):
        classify(**{"cloud": scene, "model": builtin} | options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("labelled/val_77060_627755.laz", 0.93),
        ("surveys/validate/nl_amsterdam.laz", 0.96),
        ("surveys/validate/fr_sparse_0299_6802.laz", 0.87),
        ("surveys/validate/us_nebraska_feet.las", 0.78),
    ],
)
def test_the_built_in_model_on_real_surveys(builtin, data, name, least):
    assert evaluate(data / name, builtin, map={3: 1, 4: 1, 5: 1})["mean_iou"] >= least


@pytest.mark.parametrize("name", ["train/nl_ahn3_town.laz", "validate/nl_amsterdam.laz"])
def test_trees_that_a_producer_leaves_unclassified_are_vegetation(builtin, data, name):
    cloud = fx.io.read(data / "surveys" / name)
    truth, z = cloud.attributes["classification"], cloud.positions[:, 2]
    ground = cloud.positions[truth == 2]
    below = fx.knn(ground[:, :2], 1, cloud.positions[:, :2]).indices.numpy()[:, 0]
    is_tall = (truth == 1) & (z > ground[below, 2] + 3)
    assert np.mean(classify(cloud, builtin).codes[is_tall] == 5) > 0.7


def test_a_survey_without_attributes_still_lets_them_count(builtin, scene):
    positions = tf.constant(scene.positions)
    table = np.float32([scene.attributes[name] for name in builtin.attributes]).T
    logits = builtin.segment(positions, table, builtin.survey(positions))
    assert_array_equal(logits, builtin([positions, table]))


def test_an_earlier_prediction_hides_no_point_from_the_score(builtin, scene):
    cloud = changed(
        scene, truth=scene.attributes["classification"], classification=np.full(len(scene), 7)
    )
    assert evaluate(cloud, builtin, label="truth")["scored_points"] == len(scene)


def test_a_confidence_that_cannot_be_stored_is_refused_at_once(scene, tmp_path, monkeypatch):
    fx.io.write(path := tmp_path / "a.las", changed(scene, confidence=np.ones(len(scene), "u1")))
    monkeypatch.delattr(fx.segmentation.labelling.Job, "run")
    with pytest.raises(ValueError, match=r"'confidence' has the value 0\.5"):
        fx.segmentation.predict(path, path, confidence=True)
