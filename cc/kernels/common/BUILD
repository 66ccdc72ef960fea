load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS", "kernel")

package(default_visibility = ["//visibility:public"])

DEVICE_HEADERS = [
    "cpu.h",
    "functor.h",
    "gpu.h",
    "lists.h",
    "status.h",
    "types.h",
    "workspace.h",
]

cc_library(
    name = "device",
    srcs = [
        "cpu.cc",
        "lists.cc",
    ],
    hdrs = DEVICE_HEADERS,
    copts = COPTS,
)

cc_library(
    name = "simd",
    textual_hdrs = [
        "float16_simd.h",
        "simd.h",
    ],
    deps = [
        ":device",
        "@highway",
    ],
)

cc_library(
    name = "matmul",
    textual_hdrs = glob(["matmul*_simd.h"]),
)

filegroup(
    name = "cuda_headers",
    srcs = DEVICE_HEADERS + glob(["*.cuh"]),
)

# Also holds the radix sort, which other kernels use too.
kernel(
    name = "invert",
    hdrs = ["invert.h"],
    cpu_srcs = ["invert_cpu.cc"],
    gpu_srcs = glob(["*.cu"]),
)

exports_files(["invert.h"])
