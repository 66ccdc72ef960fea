load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "one_hot",
    hdrs = ["one_hot.h"],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)
