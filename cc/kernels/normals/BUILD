load("//cc:rules.bzl", "kernel")

package(default_visibility = ["//visibility:public"])

kernel(
    name = "normals",
    hdrs = [
        "jacobi.h",
        "normals.h",
        "plane_fit.h",
    ],
    cpu_srcs = glob(["*_cpu.cc"]),
    gpu_srcs = glob(["*.cu"]),
)
