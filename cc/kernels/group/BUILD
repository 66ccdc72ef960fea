load("//cc:rules.bzl", "cpu_kernel")

cpu_kernel(
    name = "group",
    srcs = ["group_cpu.cc"],
    hdrs = ["group.h"],
)
