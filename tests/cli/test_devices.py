"""What the command says about its device. The GPU and its driver are mocks."""

import runpy
import subprocess
import sys

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import ROOT, tool_output
from tests.xla_helpers import GPU
from tf_flexops import _idle_gpu
from tf_flexops.cli import commands
from tf_flexops.segmentation import devices

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def machine(monkeypatch):
    def pretend(*, driver=True, gpu=False, kernels=True, cuda_tensorflow=True):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for module in (devices, _idle_gpu):
            monkeypatch.setattr(module, "has_nvidia_driver", lambda: driver)
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [GPU] * gpu)
        details = {"device_name": "Tesla P100"}
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
        for module in (fx, devices, _idle_gpu):
            monkeypatch.setattr(module, "built_with_cuda", lambda: kernels)
        monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: cuda_tensorflow)

    return pretend


def test_a_machine_without_a_gpu(machine):
    machine(driver=False, kernels=False)
    assert devices.describe() == f"CPU ({fx.simd_level()})"


def test_a_gpu_that_works(machine):
    machine(gpu=True)
    assert devices.describe() == "GPU:0 (Tesla P100)"


@pytest.mark.parametrize(
    ("state", "warning"),
    [
        ({}, r"driver, but TensorFlow sees no GPU.* extra \[cuda\]"),
        ({"cuda_tensorflow": False}, "sees no GPU.* uninstall tensorflow-cpu"),
        ({"gpu": True, "kernels": False}, "Tesla P100.* built without CUDA.* FLEXOPS_CUDA=1"),
    ],
)
def test_an_idle_gpu_is_a_warning(machine, state, warning):
    machine(**state)
    with pytest.warns(UserWarning, match=warning):
        assert devices.describe().startswith("CPU (")


@pytest.mark.parametrize("value", ["", "-1"])
def test_hiding_the_gpu_is_a_choice(machine, monkeypatch, value):
    machine()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert "CUDA_VISIBLE_DEVICES hides every GPU" in devices.describe()


def test_a_wrong_card_number_is_named(machine, monkeypatch):
    machine()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.warns(UserWarning, match="CUDA_VISIBLE_DEVICES=3 names a card"):
        devices.describe()


def test_a_card_without_kernels_stops_the_work_but_not_info(machine, monkeypatch, capsys):
    def refuse(*_):
        raise tf.errors.InternalError(None, None, "CUDA failed: no kernel image")

    machine(gpu=True)
    monkeypatch.setattr(devices, "knn", refuse)
    message = r"cannot use GPU:0 \(Tesla P100\): CUDA failed: no kernel image"
    with pytest.raises(ValueError, match=message):
        devices.describe()
    with pytest.warns(UserWarning, match=message):
        commands.info()
    assert "Device in use:   none\n" in capsys.readouterr().out


def test_importing_a_cpu_build_beside_a_driver_warns(machine, monkeypatch, tmp_path):
    machine(kernels=False)
    with pytest.warns(UserWarning, match=r"for the CPU only\. Install .* FLEXOPS_CUDA=1"):
        runpy.run_path(fx.__file__)
    monkeypatch.setattr(_idle_gpu, "_CUDA_FAILURE", tmp_path / "note")
    (tmp_path / "note").write_text("No toolkit.")
    with pytest.warns(UserWarning, match="tried CUDA and failed: No toolkit"):
        runpy.run_path(fx.__file__)


@pytest.mark.parametrize(
    ("driver", "kernels", "visible"), [(False, False, "0"), (True, True, "0"), (True, False, "-1")]
)
def test_importing_is_otherwise_silent(machine, monkeypatch, recwarn, driver, kernels, visible):
    machine(driver=driver, kernels=kernels)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    runpy.run_path(fx.__file__)
    assert not recwarn


def test_the_driver_is_found_by_its_library(tmp_path, monkeypatch):
    tool_output("cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    script = "import _driver; assert _driver.has_nvidia_driver()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tf_flexops", check=True)
