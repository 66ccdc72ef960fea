load("//cc:rules.bzl", "cpu_kernel")

cpu_kernel(
    name = "flex_pool",
    srcs = ["flex_pool_cpu.cc"],
    hdrs = ["flex_pool.h"],
)
