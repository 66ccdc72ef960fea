"""Runs the CUDA source on the host. `make test` builds the programs."""

import re
import subprocess

import pytest

from tests.backends import EMULATOR_PROGRAMS
from tests.helpers import ROOT


def run(program, *arguments):
    command = [EMULATOR_PROGRAMS / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("case", run("emulated", "--list")[1].split())
def test_cuda_source_agrees_with_the_cpu(case):
    status, output = run("emulated", case)
    assert status == 0, output
    assert f"{case}: ok" in output


def test_a_sound_kernel_passes():
    assert run("faulty", "sound") == (0, "sound: ok\n")


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("missing_barrier", "on the GPU and .* on the CPU"),
        ("read_past_buffer", "heap-buffer-overflow"),
        ("read_past_shared", "use-after-poison"),
        ("unwritten_shared", "on the GPU and .* on the CPU"),
        ("unwritten_scratch", "on the GPU and .* on the CPU"),
        ("divergent_barrier", "some warps ended while others wait"),
        ("divergent_vote", "lanes wait for different things"),
        ("misaligned_load", "misaligned address"),
        ("block_order", "on the GPU and .* on the CPU|different bits"),
        ("too_many_blocks", "CUDA failed: invalid configuration"),
        ("too_many_threads", "CUDA failed: invalid configuration"),
        ("too_much_shared", "CUDA failed: invalid configuration"),
    ],
)
def test_a_fault_is_caught(fault, report):
    status, output = run("faulty", fault)
    assert status != 0
    assert re.search(report, output), output


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("other_card", "built for sm_80 sm_90, but this card is sm_75.* FLEXOPS_CUDA_ARCHS=75 "),
        ("old_card", "is sm_61, and tf_flexops needs sm_70 or later. Use a newer card, or"),
        ("old_ptx_compiler", "FLEXOPS_CUDA_ARCHS=75 .* newer NVIDIA driver"),
        ("old_driver", "insufficient driver. Use a newer NVIDIA driver"),
    ],
)
def test_a_card_that_cannot_run_the_kernels_gets_the_ways_out(cause, advice):
    status, output = run("faulty", cause)
    assert status != 0
    assert re.search(f"{advice}.* CUDA_VISIBLE_DEVICES=-1", output), output


def test_kernels_use_no_floating_point_atomics():
    files = list(ROOT.glob("cc/kernels/*/*.cu*"))
    assert {path.suffix for path in files} == {".cu", ".cuh"}
    source = "".join(path.read_text() for path in files)
    # The kernels compile against the emulator, which declares atomics for integers alone.
    header = (ROOT / "tests/gpu/emulator/include/cuda_runtime.h").read_text()
    declared = re.findall(r"(atomic\w+)\(([\w ]+)\* at", header)
    assert {kind for _, kind in declared} <= {"int", "unsigned", "unsigned long long"}
    assert set(re.findall(r"(atomic\w+)\s*\(", source)) <= {name for name, _ in declared}
    assert not re.search(r'"(atom|red)\.', source)  # the same in assembly


def test_every_functor_is_compared_and_timed():
    headers = "".join(path.read_text() for path in ROOT.glob("cc/kernels/*/*.h"))
    functors = set(re.findall(r"^FLEXOPS_DECLARE_FUNCTOR\((\w+)\)", headers, re.MULTILINE))
    trials = "".join(path.read_text() for path in ROOT.glob("tests/gpu/*_trial.h"))
    timings = "".join(path.read_text() for path in ROOT.glob("benchmarks/gpu/*_timings.cc"))
    assert "Knn" in functors
    assert set(re.findall(r"Call<(\w+),", trials)) == functors
    assert set(re.findall(r"(\w+)<Gpu,", timings)) == functors


def test_the_timing_program_runs(tmp_path):
    status, output = run("timings", tmp_path, "20")
    assert status == 0, output
    times = dict(line.split("\t") for line in (tmp_path / "times.tsv").read_text().splitlines())
    assert float(times["Convolution forward and backward"]) > 0
    assert (tmp_path / "convolved.bin").stat().st_size == 20 * 64 * 4
