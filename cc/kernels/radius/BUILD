load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "radius",
    hdrs = [
        "radius.h",
        "//cc/kernels/cumsum:cumsum.h",
    ],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob([
        "*.cu",
        "*.cuh",
    ]),
    spatial = True,
)
