load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS")

cc_library(
    name = "ops",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = COPTS,
    visibility = ["//visibility:public"],
    deps = [
        "//cc/kernels/common:device",
        "//cc/kernels/common:invert",
        "//cc/kernels/flex_conv",
        "//cc/kernels/flex_pool",
        "//cc/kernels/group",
        "//cc/kernels/knn",
        "@tensorflow",
    ],
    alwayslink = True,
)
