#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from a git URL, each into a new virtual
# environment outside the checkout, and runs `flexops demo` there.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

git clone --quiet "$checkout" source
"${PYTHON:-python3}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }

wheel=$(ls "$work"/dist/*-py3-none-linux_x86_64.whl)
builder/bin/python -m zipfile --extract "$wheel" unpacked
test -f unpacked/tf_flexops/py.typed
built_for=$(basename unpacked/tf_flexops/libflexops_tf*.so .so)
grep -Fx "Requires-Dist: tensorflow==${built_for#libflexops_tf}.*" unpacked/*.dist-info/METADATA

# An old pip refuses a git URL that names no host.
for url in "file://$wheel" "file://$(ls "$work"/dist/*.tar.gz)" "git+file://localhost$work/source"; do
  echo "== $url"
  "${PYTHON:-python3}" -m venv --clear user
  user/bin/pip install --quiet --no-compile "tf_flexops[cli] @ $url"
  user/bin/flexops info | grep "Op library: *$work/user/"
  user/bin/flexops demo --minutes "${MINUTES:-0.7}"
  test -s out/demo/segmentation.png
  rm -r out
done
echo "All three install and run."
