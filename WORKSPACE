workspace(name = "tf_flexops")

load("//third_party:repositories.bzl", "compiler_repository", "cuda_repository", "highway_repository", "tensorflow_repository")

compiler_repository(name = "compiler")

register_toolchains("@compiler//:toolchain")

tensorflow_repository(name = "tensorflow")

highway_repository(name = "highway")

cuda_repository(name = "cuda")

# Bazel's built-in rules load these three, and would download them.
local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel_skylib",
)

local_repository(
    name = "rules_python",
    path = "third_party/rules_python",
)
