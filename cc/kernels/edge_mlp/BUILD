load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "edge_mlp",
    hdrs = [
        "edge_mlp.h",
        "//cc/kernels/common:invert.h",
    ],
    cpu_deps = ["//cc/kernels/common:matmul"],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob(["*.cu"]),
)
