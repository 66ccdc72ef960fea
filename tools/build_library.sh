#!/usr/bin/env bash
# Builds the configured op library and copies it into the package folder given.
# A second argument names a config in .bazelrc, whose links must start with bazel-CONFIG-.
set -euo pipefail
package=$(realpath -m "$1")
cd "$(dirname "$0")/.."
build/bin/bazel ${BAZEL_STARTUP:-} build ${2:+"--config=$2"} //:library
version=$(sed -nE 's/.*FLEXOPS_TF_VERSION=([0-9]+\.[0-9]+).*/\1/p' .bazelrc.configured)
# `install` replaces the file, so a process that has it loaded keeps its copy.
install -C -D -m 755 -t "$package" "bazel-${2:+$2-}bin/libflexops_tf$version.so"
