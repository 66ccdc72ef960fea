#!/usr/bin/env bash
# Builds the configured op library and copies it into the package folder given.
set -euo pipefail
package=$(realpath -m "$1")
cd "$(dirname "$0")/.."
build/bin/bazel ${BAZEL_STARTUP:-} build //:library
version=$(sed -nE 's/.*FLEXOPS_TF_VERSION=([0-9]+\.[0-9]+).*/\1/p' .bazelrc.configured)
# `install` replaces the file, so a process that has it loaded keeps its copy.
install -C -D -m 755 -t "$package" "bazel-bin/libflexops_tf$version.so"
