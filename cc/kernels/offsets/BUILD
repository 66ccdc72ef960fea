load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "offsets",
    hdrs = ["offsets.h"],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)
