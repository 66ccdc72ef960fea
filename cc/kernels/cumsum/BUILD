load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "cumsum",
    hdrs = ["cumsum.h"],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)

# Voxels are numbered by a running count.
exports_files(["cumsum.h"])
