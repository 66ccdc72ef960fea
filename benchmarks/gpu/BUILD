filegroup(
    name = "timings",
    srcs = ["bench.h"] + glob(["*timings.cc"]),
    visibility = ["//tests/gpu:__pkg__"],
)
