load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "voxel",
    hdrs = [
        "voxel.h",
        "//cc/kernels/common:invert.h",
        "//cc/kernels/cumsum:cumsum.h",
        "//cc/kernels/knn:knn.h",
    ],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_headers = ["//cc/kernels/knn:cuda_headers"],
    gpu_srcs = glob(["*.cu"]),
)
