load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS", "cpu_kernel")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "device",
    srcs = [
        "cpu.cc",
        "lists.cc",
    ],
    hdrs = [
        "cpu.h",
        "functor.h",
        "lists.h",
        "status.h",
        "types.h",
        "workspace.h",
    ],
    copts = COPTS,
)

cc_library(
    name = "simd",
    textual_hdrs = [
        "float16_simd.h",
        "matmul_simd.h",
        "simd.h",
    ],
    deps = [
        ":device",
        "@highway",
    ],
)

cpu_kernel(
    name = "invert",
    srcs = ["invert_cpu.cc"],
    hdrs = ["invert.h"],
)
