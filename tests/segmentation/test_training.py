"""`train`, and its parts: labels of several classes, fine-tuning, the optimiser and the crops."""

import itertools
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import ROOT
from tests.segmentation.agreements import AGREEMENTS, check_agreement
from tests.segmentation.helpers import changed, use_a_small_network, write_las
from tf_flexops.segmentation import Crops, Labelled, classify, course, dataset, fitting, train
from tf_flexops.segmentation.augmentation import Piece
from tf_flexops.segmentation.loss import segmentation_loss
from tf_flexops.segmentation.optimizer import Optimizer
from tf_flexops.segmentation.targets import Targets
from tf_flexops.segmentation.transfer import adapt

pytestmark = pytest.mark.usefixtures("small_network")


@pytest.fixture
def no_steps(monkeypatch):
    monkeypatch.setattr(fitting, "fit", lambda *_: fitting.Outcome(0, 0, False))


# Deciding whether generated scenes suit the inputs takes seconds, which these runs are spared.
train_without_scenes = partial(train, generated=0, verbose=False)


def test_a_label_of_several_classes_allows_any_of_them(rng):
    targets = Targets([1, 2, 5])
    labels = targets.labels(np.array([1, 1, 2, 9, -1]), {1: (1, 3, 5)})
    assert labels.tolist() == [3, 3, 1, -1, -1]
    logits, weights = tf.constant(rng.normal(size=(2, 3)), tf.float32), np.ones(4, np.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        loss = segmentation_loss(logits, labels[:2], targets.allowed, weights)
        expected = -tf.reduce_mean(tf.math.log(1 - tf.nn.softmax(logits)[:, 1]))
    assert_allclose(loss, expected, rtol=1e-5)
    assert_allclose(tape.gradient(loss, logits), tape.gradient(expected, logits), atol=1e-6)


@pytest.fixture(scope="module")
def taught_by_two_producers(scene):
    codes = scene.attributes["classification"]
    coarse = changed(scene, classification=np.where(np.isin(codes, [3, 4, 5]), 1, codes))
    inputs = [scene, Labelled(coarse, {1: (1, 3, 4, 5)}, weight=4)]
    with pytest.MonkeyPatch.context() as patch:
        use_a_small_network(patch)
        return train_without_scenes(inputs, None, steps=120)


@pytest.mark.slow
def test_a_coarse_producer_does_not_unteach_a_finer_one(taught_by_two_producers, scene):
    is_tree = scene.attributes["classification"] == 5
    assert np.mean(classify(scene, taught_by_two_producers).codes[is_tree] == 5) > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", AGREEMENTS)
def test_the_labels_of_a_new_model_hardly_change(taught_by_two_producers, scene, name):
    """A slow test in test_surveys.py asks the same of a network of full size."""
    check_agreement(taught_by_two_producers, scene, name)


def test_adapting_keeps_what_the_models_share(builtin, scene):
    names = ["warmth", "Number_Of_Returns", "intensity", "return_number"]
    model = adapt(builtin, [6, 9, 2], names, None, False)
    table = np.float32([scene.attributes[name] for name in builtin.attributes]).T
    expected = builtin([scene.positions, table]).numpy()
    logits = model([scene.positions, np.column_stack([table[:, 0], table[:, [2, 0, 1]]])]).numpy()
    assert_allclose(logits[:, [0, 2]], expected[:, [5, 1]], atol=1e-3)


def test_a_model_of_0_1_is_fine_tuned_onto_other_classes_and_attributes(scene):
    old = fx.segmentation.load(ROOT / "tests/stored/labeller-0.1.keras")
    before = old.get_weights()
    with pytest.warns(UserWarning, match="is of version 0.1"):
        model = train(scene, None, init=old, attributes=["return_number"], steps=2, verbose=False)
    assert (len(model.classes), model.units) == (6, None)
    assert_array_equal(model.mean[:18], old.mean[:18])
    kernels = [each.segmenter.hidden.kernel.numpy() for each in (model, old)]
    assert 0 < np.abs(np.subtract(*kernels)).max() < 0.01
    assert all(map(np.array_equal, before, old.get_weights()))


@pytest.mark.usefixtures("no_steps")
def test_a_model_takes_the_units_of_its_files_and_converts_others(scene, tmp_path):
    feet = write_las(tmp_path / "feet.laz", changed(scene, scene.positions / 0.3048), "EPSG:2992")
    model = train_without_scenes(feet, tmp_path / "m.keras")
    assert fx.segmentation.info(tmp_path / "m.keras")["units"] == "foot"
    assert model.segmenter.voxel_size == 0.3
    cloud = fx.io.read(feet)
    table = np.float32([cloud.attributes[name] for name in model.attributes]).T
    called = np.take(model.classes, np.argmax(model([cloud.positions, table]), 1))
    assert np.mean(classify(scene, model).codes == called) > 0.98
    assert train_without_scenes([feet, scene], None).units == (1, 1)


@pytest.mark.usefixtures("no_steps")
def test_scans_that_are_not_airborne_get_their_own_voxels_and_no_scenes(scene):
    room = train(changed(scene, scene.positions / 30), None, verbose=False)
    assert room.segmenter.voxel_size == pytest.approx(4 * 10**-0.5 / 30, rel=0.2)
    swapped = train(scene, None, map={2: 6, 6: 2}, verbose=False)
    assert (room.provenance["generated"], swapped.provenance["generated"]) == (0, 0)
    hilly = fx.segmentation.generate_scene(17, size=60, density=10)
    ground_filter = train(hilly, None, classes=[2, 5], voxel_size=0.25, verbose=False)
    assert ground_filter.provenance["generated"] == 0.125


@pytest.mark.usefixtures("no_steps")
def test_an_attribute_is_scaled_without_its_no_data_values(scene, rng):
    warmth = rng.normal(20, 3, len(scene))
    warmth[:100], warmth[100] = -9999, -3.4e38
    model = train_without_scenes(changed(scene, warmth=warmth), None, attributes=["warmth"])
    assert_allclose([model.mean[0], model.deviation[0]], [20, 3], rtol=0.02)
    with pytest.warns(UserWarning, match=r"'warmth' of the cloud is about 68, .* from 20 ± "):
        classify(changed(scene, warmth=warmth * 1.8 + 32), model)


@pytest.mark.usefixtures("no_steps")
def test_flagged_points_train_only_a_class_that_is_learned(scene):
    cloud = changed(scene, withheld=np.arange(len(scene)) < 100)
    cloud.attributes["classification"][100:400] = 7
    every, some = (train_without_scenes(cloud, None, classes=c) for c in (None, range(1, 7)))
    assert every.provenance["points"] == some.provenance["points"] + 300 == len(scene) - 100
    assert np.any(classify(cloud, every).codes[100:400] != 7)
    assert np.all(classify(cloud, some).codes[100:400] == 7)


def test_the_last_weights_stay_whatever_the_score(scene, monkeypatch):
    seen = []

    def validate(self):
        seen.append(self.model.segmenter.logits.bias.numpy())
        return 1 / len(seen)

    monkeypatch.setattr(course.Course, "validate", validate)
    model = train_without_scenes(scene, None, steps=2)
    assert not np.array_equal(*seen)
    assert_array_equal(model.segmenter.logits.bias, seen[1])
    assert model.provenance["validation_iou"] == 0.5


def test_the_optimiser_fits_a_matrix_and_skips_an_overflow(rng):
    wanted = [rng.normal(0, 0.1, shape).astype("f") for shape in [(3, 16, 20), (16, 40), (5,)]]
    weights = [keras.Variable(0 * values) for values in wanted]
    optimizer = Optimizer(weights)
    apply = tf.function(optimizer.apply)
    for rate in np.linspace(0.02, 0, 200, dtype="f"):
        apply(
            [w.value - values for w, values in zip(weights, wanted, strict=True)], tf.constant(rate)
        )
    apply([tf.constant(np.nan * values) for values in wanted], tf.constant(1.0))
    optimizer.swap()
    for weight, values in zip(weights, wanted, strict=True):
        assert_allclose(weight, values, atol=0.01)


def test_a_piece_of_a_large_cloud_has_the_lowest_points_far_around_it(rng, monkeypatch):
    monkeypatch.setattr(dataset, "_PIECE_POINTS", 2000)
    positions = rng.random((20_000, 3)) * [100, 100, 1]
    pieces = dataset.cut_pieces(
        Piece(positions, np.zeros((20_000, 0)), np.zeros(20_000, int)), 2, 1
    )
    assert sum(np.sum(piece.labels == 0) for piece in pieces) == 20_000
    assert all(
        np.ptp(p.positions[:, :2], axis=0).min() > 95 and len(p.labels) < 4200 for p in pieces
    )


def test_crops_as_a_dataset(scene):
    source = Crops(scene, classes=[2, 6], points=512, seed=1)
    (positions, features), labels = next(iter(source.dataset().batch(160)))
    assert features.shape == (160, 512, len(source.feature_names))
    assert set(np.unique(labels)) == {-1, 0, 1}
    assert np.isfinite(features).all()
    assert np.all(labels[np.isnan(positions[..., 0])] == -1)
    known = features[..., source.feature_names.index("intensity known")]
    assert set(np.unique(known)) == {0, 1}
    again = itertools.islice(Crops(scene, classes=[2, 6], points=512, seed=1), 160)
    assert_array_equal([crop[0][0] for crop in again], positions)
    whole, measured = source.prepare(scene)
    assert measured.shape == (len(scene), features.shape[-1])
    assert_allclose(np.nanmean(whole, axis=0), 0, atol=1e-2)


@pytest.mark.parametrize("distorted", [0, 1])
def test_only_distorted_crops_get_cliffs_and_noise(distorted, rng):
    plain = rng.random((2000, 3)) * [40, 40, 0]
    cloud = fx.io.PointCloud(plain, {"classification": rng.integers(1, 3, len(plain))})
    roughness = []
    for (positions, _), _ in itertools.islice(Crops(cloud, distorted=distorted), 24):
        points = positions[np.isfinite(positions[:, 0])]
        roughness.append(np.linalg.eigvalsh(np.cov(points.T))[0] ** 0.5)
    assert (max(roughness) > 0.05) == bool(distorted)


def test_augment_keeps_each_point_with_its_values(scene):
    cloud = changed(scene, row=np.arange(len(scene)))
    copies = [fx.segmentation.augment(cloud, seed) for seed in range(30)]
    for copy in copies:
        codes = copy.attributes["classification"]
        original = scene.attributes["classification"][copy.attributes["row"]]
        assert_array_equal(codes[codes != 7], original[codes != 7])
    assert min(map(len, copies)) < len(scene) / 5
    assert any(7 in copy.attributes["classification"] for copy in copies)
    assert_array_equal(cloud.attributes["classification"], scene.attributes["classification"])


@pytest.mark.parametrize(("size", "density"), [(0.1, 1), (5, 100), (300, 0.05), (90, 1)])
def test_scenes_of_any_size_are_valid_and_repeatable(size, density):
    for seed in range(12):
        first, second = (
            fx.segmentation.generate_scene(seed, size=size, density=density) for _ in "12"
        )
        assert_array_equal(first.positions, second.positions)
        assert np.isfinite(first.positions).all()
        assert set(first.attributes["classification"]) <= set(range(1, 7))
        assert np.all(first.attributes["return_number"] <= first.attributes["number_of_returns"])
