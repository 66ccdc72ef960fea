"""The layers and models under `jit_compile=True`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import (
    assert_same,
    normal,
)
from tests.layers.layer_cases import LAYER_CASES, WITHOUT_XLA
from tests.xla_helpers import (
    CPU,
    GPU,
    SPLITS,
    TPU,
    assert_agree,
    custom_calls,
    jit,
    pretend,
    small_network,
    tensors,
    xla_device,  # noqa: F401
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", [name for name in LAYER_CASES if name not in WITHOUT_XLA])
def test_layers_compile(name):
    case = LAYER_CASES[name]
    model, inputs = case.functional_model(), case.inputs()
    model.compile(jit_compile=True)
    assert model.jit_compile is True
    assert_agree(tensors(model.predict_on_batch(inputs)), case.expected(model.layers[-1], **inputs))
    assert bool(custom_calls(jit(model), inputs)) == (name != "Pack")  # which only reshapes


def _model_of_2018():
    keras.utils.set_random_seed(0)
    positions, layers = keras.Input((24, 3)), fx.compat.layers
    first = keras.ops.transpose(positions, (0, 2, 1))
    graph = first, layers.knn_bruteforce(first, 4)
    features = layers.flex_pooling(layers.flex_convolution(first, *graph, 4), graph[1])
    features = layers.flex_convolution_transpose(features, *graph, 2)
    return keras.Model(positions, keras.ops.transpose(features, (0, 2, 1)))


def _fit(model, **options):
    rng = np.random.default_rng(0)
    model.compile(keras.optimizers.SGD(1e-3), "mse", **options)
    clouds, targets = normal(rng, (4, 24, 3)), normal(rng, (4, 24, 2))
    model.fit(clouds, targets, batch_size=2, shuffle=False, verbose=0)
    return [weight.value for weight in model.trainable_weights]


@pytest.mark.parametrize("make", [small_network, _model_of_2018])
def test_training_agrees(make):
    model = make()
    assert_agree(_fit(model, jit_compile=True), _fit(make(), jit_compile=False))
    assert model.jit_compile is True
    step = jit(model.train_step)
    assert "Flexops>FlexConvWeightGrad" in custom_calls(
        step, (tf.ones((2, 24, 3)), tf.ones((2, 24, 2)))
    )


def test_packed_downsampling_works_where_keras_has_already_chosen_xla(rng):
    points = tf.constant(normal(rng, (40, 3)))

    class Thinning(keras.Model):
        def __init__(self):
            super().__init__()
            self.downsample = fx.layers.Downsample(0.5)

        def call(self, inputs):
            return self.downsample(inputs[0], row_splits=inputs[1])

    model = Thinning()
    model.compile(jit_compile=True)
    for splits in (SPLITS, np.int32([0, 1, 2, 40])):
        inputs = points, tf.constant(splits)
        assert_same(model.predict_on_batch(inputs), model(inputs))
    assert model.jit_compile is True
    with pytest.raises(tf.errors.InvalidArgumentError, match="row_splits must end at"):
        model.predict_on_batch((points, tf.constant([0, 1, 2, 41])))


@pytest.mark.parametrize(
    ("flag", "present", "visible", "compiles"),
    [
        ("", [CPU, GPU], None, False),
        ("0", [CPU, GPU], None, False),
        ("1", [CPU, GPU], None, fx.built_with_cuda()),
        ("", [CPU, GPU], [CPU], True),
        ("1", [CPU, TPU], None, False),
    ],
)
def test_the_default_follows_the_devices(monkeypatch, flag, present, visible, compiles):
    models = [LAYER_CASES[name].functional_model() for name in ("KNN", "VoxelDownsample")]
    pretend(monkeypatch, flag, present, visible)
    for model in models:
        model.compile()
    assert [model.jit_compile for model in models] == [compiles, False]


def test_a_default_fit_beside_a_gpu_runs_without_xla(monkeypatch):
    model = _model_of_2018()
    pretend(monkeypatch, "", [CPU, GPU])
    before = model.get_weights()[0]
    assert np.abs(_fit(model)[0] - before).max() > 0
    assert model.jit_compile is False


class MadeInBuild(keras.Model):
    def build(self, shape):
        self.search, self.convolution = fx.layers.KNN(4), fx.layers.FlexConv(2)

    def call(self, points):
        return self.convolution([points, points, self.search(points)])


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU compiler")
def test_layers_made_in_build_beside_a_gpu_get_an_error_whose_advice_works(monkeypatch):
    pretend(monkeypatch, "", [CPU, GPU])
    model = MadeInBuild()
    model.compile("sgd", "mse")
    assert model.jit_compile is True  # Keras has seen none of our layers
    model.build((2, 24, 3))
    advice = r"Pass jit_compile=False to model\.compile.* make them in __init__, not in build"
    with pytest.raises(ValueError, match=advice):
        # Without a card, XLA lowers only a function that has no variables.
        custom_calls(jit(model.search), tf.TensorSpec((2, 24, 3)), platform_name="GPU")
    assert np.all(np.isfinite(_fit(MadeInBuild(), jit_compile=False)[0]))


@pytest.mark.parametrize("kind", [fx.models.FlexSegmenter, fx.models.FlexClassifier])
def test_the_models_train_as_they_do_without_xla(rng, kind):
    inputs = [normal(rng, (4, 40, 3)), normal(rng, (4, 40, 2))]
    inputs[0][1, 30:] = np.nan
    labels = rng.integers(-1, 3, (4, 40) if kind is fx.models.FlexSegmenter else 4)

    def fit(jit_compile):
        keras.utils.set_random_seed(0)
        model = kind(3, widths=(4, 8), k=6)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        metrics = ["accuracy", keras.metrics.MeanIoU(3, "iou", sparse_y_pred=False)]
        model.compile("sgd", loss, metrics=metrics, jit_compile=jit_compile)
        logs = model.train_on_batch(inputs, labels)
        assert model.jit_compile is jit_compile
        return model, [np.float32(logs), *model.get_weights()]

    (model, jitted), (_, plain) = fit(True), fit(False)
    assert_agree(*tensors((jitted, plain)))
    calls = custom_calls(jit(model.train_step), tensors((inputs, labels)))
    assert {"Flexops>FusedFlexConv", "Flexops>FusedDenseGrad"} <= set(calls)
