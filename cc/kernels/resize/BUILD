load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "resize",
    hdrs = [
        "axis_rule.h",
        "resize.h",
    ],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob(["*.cu"]),
)
