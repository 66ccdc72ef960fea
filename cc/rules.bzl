"""How the project's C++ is compiled."""

load("@cuda//:nvcc.bzl", "NVCC")
load("@rules_cc//cc:defs.bzl", "cc_library")

COPTS = [
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    # Exact distances: a multiply and an add are fused only where the code says MulAdd.
    "-ffp-contract=off",
    "-fno-math-errno",
]

_NVCC_FLAGS = [
    "-std=c++17",
    "-O2",
    "-I.",
    "--expt-relaxed-constexpr",
    "-Xptxas=-v",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra",
]

# No -m flags: Highway's pragmas enable each instruction set inside its own namespace, so
# inline functions that the levels share (the standard library's) hold baseline code only.
_HIGHWAY_TARGETS = {
    "avx2": "HWY_AVX2",
    "avx512": "HWY_AVX3",
    "baseline": "HWY_SSE2",
}

def cuda_object(name, headers):
    """Compiles one .cu file, and keeps ptxas's report on registers beside the object.

    Args:
      name: the file's name without .cu.
      headers: all that it includes from the project.

    Returns:
      The object file's name.
    """
    source = name + ".cu"
    report = "$(location %s.ptxas.txt)" % name
    native.genrule(
        name = name + "_nvcc",
        srcs = [source] + headers,
        outs = [name + ".pic.o", name + ".ptxas.txt"],
        cmd = "%s -c $(location %s) -o $(location %s.pic.o) 2> %s || { cat %s >&2; exit 1; }" % (
            " ".join([NVCC] + _NVCC_FLAGS),
            source,
            name,
            report,
            report,
        ),
        message = "Compiling CUDA",
    )
    return name + ".pic.o"

def _for_host(source):
    """Bazel compiles no .cu file, so a C++ file of one line includes it."""
    native.genrule(
        name = source.removesuffix(".cu") + "_for_host",
        outs = [source + ".cc"],
        cmd = "echo '#include \"%s/%s\"' > $@" % (native.package_name(), source),
    )
    return source + ".cc"

def kernel(name, hdrs, cpu_srcs, gpu_srcs, spatial = False, cpu_deps = []):
    """Builds functors for each CPU instruction set and, if it is configured, for CUDA.

    Args:
      name: the folder's name, by which cc/kernels/BUILD finds this library with every
        device's functors. NAME_cpu has only the CPU's.
        NAME_cuda_sources and NAME_for_host let tests compile the CUDA source as C++.
      hdrs: the functors' contract.
      cpu_srcs: the CPU implementation, with its headers.
      gpu_srcs: the CUDA implementation, with its headers.
      spatial: whether it uses the clouds and trees of cc/kernels/spatial.
      cpu_deps: further libraries of headers that the CPU implementation includes.
    """
    deps = ["//cc/kernels/common:device"] + ["//cc/kernels/spatial:trees"] * int(spatial)
    gpu_headers = ["//cc/kernels/spatial:cuda_headers"] * int(spatial)
    for level, target in _HIGHWAY_TARGETS.items():
        cc_library(
            name = "%s_%s" % (name, level),
            srcs = cpu_srcs + hdrs,
            copts = COPTS,
            local_defines = ["HWY_BASELINE_TARGETS=" + target],
            deps = deps + cpu_deps + ["//cc/kernels/common:simd"],
        )
    cc_library(
        name = name + "_cpu",
        hdrs = hdrs,
        deps = deps + ["%s_%s" % (name, level) for level in _HIGHWAY_TARGETS],
    )
    cc_library(
        name = name + "_cuda_sources",
        textual_hdrs = gpu_srcs + gpu_headers + ["//cc/kernels/common:cuda_headers"],
    )
    native.filegroup(
        name = name + "_for_host",
        srcs = [_for_host(src) for src in gpu_srcs if src.endswith(".cu")],
    )
    headers = hdrs + gpu_headers + [src for src in gpu_srcs if src.endswith(".cuh")]
    cc_library(
        name = name,
        srcs = [
            cuda_object(
                name = src.removesuffix(".cu"),
                headers = headers + ["//cc/kernels/common:cuda_headers"],
            )
            for src in gpu_srcs
            if NVCC and src.endswith(".cu")
        ],
        linkstatic = True,
        deps = [name + "_cpu", "@cuda//:runtime"],
    )
