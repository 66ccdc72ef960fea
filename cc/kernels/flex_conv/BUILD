load("//cc:rules.bzl", "cpu_kernel")

cpu_kernel(
    name = "flex_conv",
    srcs = [
        "flex_conv_cpu.cc",
        "moments_simd.h",
    ],
    hdrs = ["flex_conv.h"],
)
