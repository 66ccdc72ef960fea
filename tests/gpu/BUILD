load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//cc:rules.bzl", "COPTS")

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

cc_library(
    name = "emulated_kernels",
    srcs = ["//cc/kernels:for_host"],
    copts = SANITIZED,
    deps = [
        ":harness",
        "//cc/kernels:for_host_deps",
    ],
)

# These cases include device code, which the linker may take in place of the kernels' own copy.
DEVICE_CASES = [
    "emulator/bank_cases.cc",
    "emulator/morton_cases.cc",
]

cc_library(
    name = "device_cases",
    srcs = DEVICE_CASES,
    copts = SANITIZED,
    deps = [
        ":harness",
        "//cc/kernels:for_host_deps",
    ],
    alwayslink = True,
)

# Compares every CUDA functor, run on the emulator, with the CPU's.
cc_binary(
    name = "emulated",
    srcs = ["main.cc"] + glob(
        ["**/*_cases.cc"],
        exclude = DEVICE_CASES,
    ),
    copts = EMULATED,
    deps = [
        ":device_cases",
        ":emulated_kernels",
    ],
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
    srcs = ["//benchmarks/gpu:timings"],
    copts = EMULATED,
    deps = [":emulated_kernels"],
)
