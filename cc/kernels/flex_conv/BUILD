load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

TILE_DEPS = [
    "//cc/kernels/common:matmul",
    "//cc/kernels/order:order_cpu",
]

kernel(
    name = "flex_conv",
    hdrs = [
        "flex_conv.h",
        "kernel_points.h",
        "sparse_conv.h",
    ],
    cpu_deps = TILE_DEPS,
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob([
        "*.cu",
        "*.cuh",
    ]),
)

# For the kernels that build on the convolution.
exports_files(["flex_conv.h"])

cc_library(
    name = "tiles",
    textual_hdrs = glob(["*_simd.h"]),
    deps = TILE_DEPS,
)
