load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "voxel_neighbors",
    hdrs = [
        "cell_table.h",
        "voxel_neighbors.h",
    ],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob(["*.cu"]),
    spatial = True,
)
