load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "permute",
    hdrs = ["permute.h"],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)
