load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "fused",
    hdrs = [
        "fused.h",
        "//cc/kernels/flex_conv:flex_conv.h",
    ],
    cpu_deps = ["//cc/kernels/flex_conv:tiles"],
    cpu_srcs = glob([
        "*_cpu.cc",
        "*_simd.h",
    ]),
    gpu_srcs = glob(["*.cu"]),
)
