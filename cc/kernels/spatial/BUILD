load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "trees",
    hdrs = ["clouds.h"],
    textual_hdrs = glob(["*_simd.h"]),
    deps = ["//cc/kernels/common:device"],
)

filegroup(
    name = "cuda_headers",
    srcs = ["clouds.h"] + glob(["*.cuh"]),
)

# The sort into Morton order, which only the GPU uses.
kernel(
    name = "spatial",
    hdrs = [],
    cpu_srcs = [],
    gpu_srcs = glob(["*.cu"]),
    spatial = True,
)
