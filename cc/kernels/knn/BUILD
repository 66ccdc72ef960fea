load("//cc:rules.bzl", "cpu_kernel")

cpu_kernel(
    name = "knn",
    srcs = [
        "best_simd.h",
        "forest_simd.h",
        "knn_cpu.cc",
        "knn_grad_cpu.cc",
        "prefilter_simd.h",
        "search_simd.h",
        "select_simd.h",
        "sorting_network_simd.h",
    ],
    hdrs = ["knn.h"],
)
