load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "sample",
    hdrs = [
        "sample.h",
        "//cc/kernels/knn:knn.h",
    ],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]) + ["//cc/kernels/knn:forest"],
    gpu_headers = ["//cc/kernels/knn:cuda_headers"],
    gpu_srcs = glob([
        "*.cu",
        "*.cuh",
    ]),
)
