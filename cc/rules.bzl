"""How the project's C++ is compiled."""

load("@rules_cc//cc:defs.bzl", "cc_library")

COPTS = [
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    # Exact distances: a multiply and an add are fused only where the code says MulAdd.
    "-ffp-contract=off",
    "-fno-math-errno",
]

# No -m flags: Highway's pragmas enable each instruction set inside its own namespace, so
# inline functions that the levels share (the standard library's) hold baseline code only.
_HIGHWAY_TARGETS = {
    "avx2": "HWY_AVX2",
    "avx512": "HWY_AVX3",
    "baseline": "HWY_SSE2",
}

def cpu_kernel(name, hdrs, srcs, deps = []):
    """Compiles a CPU kernel once for each instruction set.

    Args:
      name: the library that holds all of them.
      hdrs: the functors' contract.
      srcs: the CPU implementation.
      deps: libraries besides the common kernel code.
    """
    deps = deps + ["//cc/kernels/common:device"]
    for level, target in _HIGHWAY_TARGETS.items():
        cc_library(
            name = "%s_%s" % (name, level),
            srcs = srcs + hdrs,
            copts = COPTS,
            local_defines = ["HWY_BASELINE_TARGETS=" + target],
            deps = deps + ["//cc/kernels/common:simd"],
        )
    cc_library(
        name = name,
        hdrs = hdrs,
        visibility = ["//visibility:public"],
        deps = deps + ["%s_%s" % (name, level) for level in _HIGHWAY_TARGETS],
    )
