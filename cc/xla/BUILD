load("@cuda//:nvcc.bzl", "NVCC")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS", "cuda_object")

CUDA_OBJECTS = [
    cuda_object(
        name = "transfer",
        headers = [
            "transfer.h",
            "//cc/kernels/common:cuda_headers",
        ],
    ),
] if NVCC else []

cc_library(
    name = "xla",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + CUDA_OBJECTS,
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        "//cc/ops",
        "@cuda//:runtime",
        "@tensorflow//:xla",
    ],
    alwayslink = True,
)
