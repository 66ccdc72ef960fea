load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//cc:rules.bzl", "COPTS", "KERNELS")

# A misaligned vector load faults on a GPU, so alignment is checked too.
SANITIZERS = ["-fsanitize=address,alignment,shift,signed-integer-overflow"]

EMULATED = COPTS + [
    "-Itests/gpu/emulator/include",  # stands in for CUDA's headers
    "-O1",
    "-g1",
]

SANITIZED = EMULATED + SANITIZERS + [
    "-fno-sanitize-recover=all",
    "-fno-strict-aliasing",
    "-Wno-unknown-pragmas",
]

cc_library(
    name = "harness",
    srcs = [
        "emulator/emulator.cc",
        "emulator/fiber.cc",
        "harness.cc",
    ],
    hdrs = glob([
        "**/*.h",
        "**/*.cuh",
    ]),
    copts = EMULATED + ["-O2"],
    linkopts = SANITIZERS,
    deps = ["//cc/kernels/common:device"],
    alwayslink = True,
)

CUDA_SOURCES = {
    "convolution": "cc/kernels/flex_conv/flex_conv_gpu.cu",
    "grouping": "cc/kernels/group/group_gpu.cu",
    "inversion": "cc/kernels/common/invert_gpu.cu",
    "pooling": "cc/kernels/flex_pool/flex_pool_gpu.cu",
    "search": "cc/kernels/knn/knn_gpu.cu",
    "search_grad": "cc/kernels/knn/knn_grad_gpu.cu",
    "sorting": "cc/kernels/common/sort_gpu.cu",
}

# Bazel compiles no .cu file, so each is included by a C++ file of one line.
[
    genrule(
        name = name,
        outs = [name + ".cc"],
        cmd = "echo '#include \"%s\"' > $@" % path,
    )
    for name, path in CUDA_SOURCES.items()
]

cc_library(
    name = "emulated_kernels",
    srcs = list(CUDA_SOURCES),
    copts = SANITIZED,
    deps = [":harness"] + [kernel + suffix for kernel in KERNELS for suffix in ("_cpu", "_cuda_sources")],
)

# Compares every CUDA functor, run on the emulator, with the CPU's.
cc_binary(
    name = "emulated",
    srcs = ["main.cc"] + glob(["**/*_cases.cc"]),
    copts = EMULATED,
    deps = [":emulated_kernels"],
)

cc_binary(
    name = "faulty",
    srcs = [
        "emulator/faulty_kernels.cc",
        "main.cc",
    ],
    copts = SANITIZED,
    deps = [
        ":harness",
        "//cc/kernels/common:invert_cuda_sources",
    ],
)

# The GPU timing program, so that tests can run it on a small cloud.
cc_binary(
    name = "timings",
    srcs = ["//benchmarks/gpu:timings.cc"],
    copts = EMULATED,
    deps = [":emulated_kernels"],
)
