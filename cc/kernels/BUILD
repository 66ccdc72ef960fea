load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# Every library that `kernel` defines. Except in common, it has its folder's name.
KERNELS = ["//cc/kernels/common:invert"] + [
    "//cc/kernels/%s:%s" % (folder, folder)
    for folder in subpackages(
        include = ["*"],
        exclude = ["common"],
    )
]

cc_library(
    name = "kernels",
    deps = KERNELS,
)

# These two let tests compile the CUDA sources as C++, and compare them with the CPU's.
filegroup(
    name = "for_host",
    srcs = [kernel + "_for_host" for kernel in KERNELS],
)

cc_library(
    name = "for_host_deps",
    deps = [kernel + suffix for kernel in KERNELS for suffix in ("_cpu", "_cuda_sources")],
)
