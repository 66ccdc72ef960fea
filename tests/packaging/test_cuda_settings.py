"""How the build decides on CUDA."""

import importlib

import pytest

from tf_flexops import _idle_gpu

CUDA_12_9 = {50, 61, 70, 75, 80, 86, 89, 90, 100, 120}


def make_toolkit(folder):
    for path in (folder / "bin" / "nvcc", folder / "lib64" / "libcudart_static.a"):
        path.parent.mkdir(parents=True)
        path.write_text("#!/bin/sh\necho sm_80 sm_90\n")
        path.chmod(0o755)


@pytest.fixture
def cuda(toolchain, monkeypatch, tmp_path):
    """The module, on a machine with a driver, where the fetched toolkit is a mock."""
    make_toolkit(tmp_path / "cuda")
    monkeypatch.setattr(toolchain, "fetch", lambda name: tmp_path / name)
    module = importlib.import_module("cuda_settings")
    monkeypatch.setattr(module, "has_driver", lambda: True)
    return module


def attempt(cuda, fails=lambda nvcc: False):
    """Returns the nvcc command of each try, and the reason for giving up CUDA."""
    commands = []

    def step(settings):
        commands.append(settings["FLEXOPS_NVCC_COMMAND"])
        if fails(commands[-1]):
            raise cuda.BuildError("It broke.")

    return commands, cuda.attempt(step)


def codes(cuda, known=CUDA_12_9):
    return " ".join(flag.rpartition("=")[2] for flag in cuda.architecture_flags(known))


@pytest.mark.parametrize(
    ("choice", "driver", "wanted"),
    [("", True, True), ("", False, False), ("0", True, False), ("1", False, True)],
)
def test_cuda_follows_the_driver_unless_overridden(cuda, monkeypatch, choice, driver, wanted):
    monkeypatch.setenv("FLEXOPS_CUDA", choice)
    monkeypatch.setattr(cuda, "has_driver", lambda: driver)
    [command], failure = attempt(cuda)
    assert (bool(command), failure) == (wanted, None)


def test_nvcc_gets_the_fetched_compiler(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "gcc-15")
    [command], _ = attempt(cuda)
    assert f" -ccbin={tmp_path}/compiler/bin/" in command
    assert "gcc-15" not in command


def test_detected_cuda_that_does_not_compile_gives_a_cpu_build(cuda, capsys):
    commands, failure = attempt(cuda, fails=bool)
    assert ([*map(bool, commands)], failure) == ([True, False], "It broke.")
    assert "It broke. Trying again without CUDA" in capsys.readouterr().err


def test_the_package_records_a_fallback_until_a_build_succeeds(cuda, monkeypatch, tmp_path):
    build = importlib.import_module("build_library")
    settings = {"FLEXOPS_TF_VERSION": "2.22.0"}
    monkeypatch.setattr(build.configure, "cpu_settings", lambda: settings)
    (tmp_path / "bazel-bin").mkdir()
    (tmp_path / "bazel-bin" / "libflexops_tf2.22.so").touch()

    def files_after(bazel):
        monkeypatch.setattr(build.configure, "bazel_command", lambda: ["sh", "-c", bazel])
        build.build(build.Workspace(tmp_path, tmp_path / "output"), tmp_path / "package", None)
        return {path.name: path.read_text() for path in (tmp_path / "package").iterdir()}

    assert files_after("! grep -q bin/nvcc .bazelrc.configured") == {
        "libflexops_tf2.22.so": "",
        _idle_gpu._CUDA_FAILURE.name: "Compiling the op library failed.",
    }
    assert files_after("true") == {"libflexops_tf2.22.so": ""}


def test_detected_cuda_that_does_not_run_gives_a_cpu_build(cuda, tmp_path):
    (tmp_path / "cuda" / "bin" / "nvcc").write_text("#!/bin/sh\nexit 1\n")
    commands, failure = attempt(cuda)
    assert commands == [""]
    assert "nvcc does not run" in failure


@pytest.mark.parametrize("driver", [True, False])
@pytest.mark.parametrize("name", ["FLEXOPS_CUDA", "FLEXOPS_CUDA_ARCHS", "FLEXOPS_CUDA_HOME"])
def test_cuda_that_was_asked_for_is_never_given_up(cuda, monkeypatch, tmp_path, name, driver):
    monkeypatch.setattr(cuda, "has_driver", lambda: driver)
    values = {"FLEXOPS_CUDA": "1", "FLEXOPS_CUDA_ARCHS": "90"}
    monkeypatch.setenv(name, values.get(name, str(tmp_path / "cuda")))
    with pytest.raises(SystemExit, match="It broke"):
        attempt(cuda, fails=bool)


def test_turning_cuda_off_outweighs_a_named_card(cuda, monkeypatch):
    monkeypatch.setenv("FLEXOPS_CUDA", "0")
    monkeypatch.setenv("FLEXOPS_CUDA_ARCHS", "90")
    assert attempt(cuda) == ([""], None)


def test_a_failure_that_is_not_cudas_stays_one(cuda):
    with pytest.raises(SystemExit, match="It broke"):
        attempt(cuda, fails=lambda nvcc: True)


def test_every_card_from_sm_70_on_has_code_or_ptx(cuda):
    assert codes(cuda) == "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 sm_120 compute_90 compute_120"


def test_the_default_leaves_out_what_the_toolkit_does_not_know(cuda):
    assert codes(cuda, CUDA_12_9 - {70, 120}) == "sm_75 sm_80 sm_86 sm_89 sm_90 compute_90"


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("90", "sm_90 compute_90"),
        ("120", "sm_120 compute_120"),
        ("8.6; sm_80", "sm_80 sm_86 compute_86"),
    ],
)
def test_the_architectures_can_be_narrowed(cuda, monkeypatch, listed, expected):
    monkeypatch.setenv("FLEXOPS_CUDA_ARCHS", listed)
    assert codes(cuda) == expected


def test_a_card_that_is_too_old_is_refused_before_compiling(cuda, monkeypatch):
    monkeypatch.setenv("FLEXOPS_CUDA_ARCHS", "61")
    with pytest.raises(SystemExit, match=r"out of \[70, 75, .*got '61'"):
        codes(cuda)


def test_a_toolkit_of_the_user_is_used(cuda, monkeypatch, tmp_path):
    make_toolkit(own := tmp_path / "own")
    monkeypatch.setenv("FLEXOPS_CUDA_HOME", str(own))
    settings = cuda.with_cuda()
    assert settings["FLEXOPS_NVCC_COMMAND"].startswith(f"{own}/bin/nvcc ")
    assert settings["FLEXOPS_CUDART"] == f"{own}/lib64/libcudart_static.a"


@pytest.mark.parametrize("name", ["FLEXOPS_CUDA", "FLEXOPS_CUDA_ARCHS", "FLEXOPS_CUDA_HOME"])
def test_a_bad_setting_is_named(cuda, monkeypatch, name):
    monkeypatch.setenv(name, "hopper")
    with pytest.raises(SystemExit, match=f"{name} must be .*hopper"):
        attempt(cuda)
