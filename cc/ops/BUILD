load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cc:rules.bzl", "COPTS")

SOURCES = glob(["*.cc"])

# The files are compiled as one, because TensorFlow's headers take longer than any file's own code.
genrule(
    name = "all_sources",
    outs = ["all_sources.cc"],
    cmd = "printf '#include \"cc/ops/%s\"\\n' " + " ".join(SOURCES) + " > $@",
)

cc_library(
    name = "ops",
    srcs = ["all_sources.cc"],
    hdrs = glob(["*.h"]),
    copts = COPTS,
    textual_hdrs = SOURCES,
    visibility = ["//visibility:public"],
    deps = [
        "//cc/kernels",
        "@tensorflow",
    ],
    alwayslink = True,
)
