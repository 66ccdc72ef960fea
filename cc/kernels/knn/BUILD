load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "knn",
    hdrs = ["knn.h"],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob([
        "*.cu",
        "*.cuh",
    ]),
)

# Sampling and voxels use the trees and the sorted clouds too.
exports_files(["knn.h"])

filegroup(
    name = "forest",
    srcs = [
        "forest_simd.h",
        "select_simd.h",
    ],
)

filegroup(
    name = "cuda_headers",
    srcs = glob(["*.cuh"]),
)
