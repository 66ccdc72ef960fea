load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS")

cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    visibility = ["//visibility:public"],
    deps = [
        "//cc/kernels",
        "@tensorflow",
    ],
    alwayslink = True,
)
