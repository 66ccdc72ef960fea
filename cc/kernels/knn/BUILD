load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "knn",
    hdrs = ["knn.h"],
    cpu_deps = ["//cc/kernels/common:matmul"],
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
