#!/usr/bin/env bash
# Prepares `bazel build` for the TensorFlow of $PYTHON (default: the active
# environment's Python, else the one in .venv, else python3). See docs/building.md.
set -euo pipefail
root=$(dirname "$0")
if [[ -z ${PYTHON:-} && -z ${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $root/.venv/bin/python ]]; then
  PYTHON=$root/.venv/bin/python
fi
exec "${PYTHON:-python3}" "$root/tools/configure.py" "$@"
