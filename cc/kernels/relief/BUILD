load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "relief",
    hdrs = ["relief.h"],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)
