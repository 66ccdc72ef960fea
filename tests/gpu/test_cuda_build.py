"""What can be checked of a CUDA build without a GPU."""

import itertools
import re

import pytest
from tensorflow.python.framework import kernels, op_def_registry

import tf_flexops as fx
from tests.descriptions import RAW_OPS
from tests.helpers import ROOT, tool_output

SOURCES = sorted(ROOT.glob("cc/kernels/*/*.cu"))


def built(source, suffix):
    return (ROOT / "bazel-bin" / source.relative_to(ROOT)).with_suffix(suffix)


def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type == "GPU"]


@pytest.mark.parametrize("op", RAW_OPS)
def test_each_type_has_one_gpu_kernel(op):
    allowed = {
        attr.name: list(attr.allowed_values.list.type) or [None]
        for attr in op_def_registry.get(op).attr
        if attr.type == "type"
    }
    for types in itertools.product(*allowed.values()):
        chosen = dict(zip(allowed, types, strict=True))
        matching = [
            kernel
            for kernel in gpu_kernels(op)
            if all(chosen[c.name] in c.allowed_values.list.type for c in kernel.constraint)
        ]
        assert len(matching) == 1, chosen


@pytest.mark.parametrize("op", RAW_OPS)
def test_only_what_the_host_reads_is_in_host_memory(op):
    """Everything else, and so every neighbour list, stays on the device."""
    found = {frozenset(kernel.host_memory_arg) for kernel in gpu_kernels(op)}
    assert found == {frozenset(RAW_OPS[op].host_memory.split())}


def test_the_cuda_runtime_is_linked_in_and_private():
    symbols = tool_output("nm", "--dynamic", fx.library_path())
    assert " U _ZN10tensorflow" in symbols
    assert re.findall(r" _*cu(?:da)?[A-Z]\w*", symbols) == []
    needed = re.findall(r"NEEDED.*\[(.*)\]", tool_output("readelf", "--dynamic", fx.library_path()))
    assert "libtensorflow_framework.so.2" in needed
    assert [name for name in needed if "cuda" in name] == []


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_kernels_do_not_allocate_copy_or_wait(source):
    calls = re.findall(r" U (cuda\w+)", tool_output("nm", built(source, ".pic.o")))
    assert "cudaLaunchKernel" in calls
    allowed = {
        "sort_gpu.cu": {"cudaMemcpyAsync"},  # CUB's radix sort can copy within the device
        "radius_gpu.cu": {"cudaMemcpyAsync", "cudaStreamSynchronize"},  # for its result's size
    }.get(source.name, set())
    assert {name for name in calls if re.search("Malloc|Free|Memcpy|Synchronize", name)} <= allowed


@pytest.mark.parametrize(
    "kernel",
    [
        "WalkKernel<float,",
        "LabelPoint<float>",
        "FindTie<float>",
        "MergePieces<float>",
        "BruteKernel<float,",
        "MoveEdge<float>",
        "ForwardKernel<float,",
        "WeightGradKernel<float,",
        "OffsetGradKernel<float,",
        "MomentReducer<float, float,",
        "PoolReducer<float,",
        "WinnersReducer<float,",
        "MaxGradReducer<float,",
        "PullReducer<float,",
        "CopyQuad<unsigned int>",
        "ChunkTotalsKernel<float,",
        "ChunkSumsKernel<float,",
        "OneHotQuad<unsigned int>",
        "TransposeKernel<unsigned int>",
        "CopyRunQuad<unsigned int>",
        "FarthestKernel<float>",
        "FarthestSmallKernel<float,",
        "ChooseInLeaf<float>",
        "UpdateLeaf<float>",
        "RaiseKernel<float>",
        "InsertPoint<float>",
        "WeightedReducer<float>",
        "TakeDot<float>",
        "MeanReducer<float>",
        "NormalsArgs<float>",
        "LocalShapesArgs<float>",
        "BlendPixel<float,",
    ],
)
def test_float32_kernels_stay_in_registers(kernel):
    reports = "".join(built(source, ".ptxas.txt").read_text() for source in SOURCES)
    pattern = r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    names, stacks, spills = zip(*re.findall(pattern, reports), strict=True)
    rows = zip(tool_output("c++filt", *names).splitlines(), stacks, spills, strict=True)
    assert {(stack, spill) for name, stack, spill in rows if kernel in name} == {("0", "0")}
