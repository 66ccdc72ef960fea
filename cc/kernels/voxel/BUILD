load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "voxel",
    hdrs = [
        "voxel.h",
        "//cc/kernels/common:invert.h",
        "//cc/kernels/cumsum:cumsum.h",
    ],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob(["*.cu"]),
    spatial = True,
)
