#!/usr/bin/env bash
# Installs the package as a new user would: outside the checkout, into a new virtual environment,
# with an empty cache and home folder. Then it trains and predicts there.
#
#   check_installs.sh FOLDER_WITH_UV WHEEL [wheel] [checkout] [sdist] [git] [uv] [no-isolation]
#
# All ways but the first build the last commit.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
tools=$(realpath "$1")
wheel=$(realpath "$2")
shift 2
(($#)) || set -- wheel checkout sdist git uv no-isolation
# A version manager's shim may not find its interpreter from another home folder.
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
tiles=$(realpath -m "${FLEXOPS_DATA:-$checkout/../shared/data}/labelled")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE FLEXOPS_CACHE PIP_CACHE_DIR UV_CACHE_DIR "${!XDG_@}"

install() {
  local pip=(pip install --quiet --no-compile)
  case $1 in
    wheel) "${pip[@]}" "${wheel}[cli]" ;;
    checkout) (cd source && "${pip[@]}" '.[cli,cluster]') ;;
    sdist)
      "$tools/python" -m build --quiet --sdist --no-isolation --skip-dependency-check source
      "${pip[@]}" "$(ls source/dist/*.tar.gz)[cli]"
      ;;
    # An old pip refuses a git URL that names no host.
    git) "${pip[@]}" "tf_flexops[cli] @ git+file://localhost$PWD/source" ;;
    uv) (cd source && "$tools/uv" pip install --quiet '.[cli]') ;;
    no-isolation)
      "${pip[@]}" 'tensorflow-cpu==2.20.*' 'setuptools>=77'
      (cd source && "${pip[@]}" --no-build-isolation '.[cli]')
      ;;
    *) echo "There is no way called $1." >&2 && return 2 ;;
  esac
}

use() {
  local report
  report=$(flexops info)
  echo "$report"
  [[ $report == *"Op library: "*"$VIRTUAL_ENV/"* ]]
  [[ $1 != wheel || $report == *"CUDA built in:   yes"* ]]
  python -c 'import importlib.resources as r; assert (r.files("tf_flexops") / "py.typed").is_file()'
  flexops demo
  test -s out/demo/segmentation.png
  if [[ -d $tiles ]]; then
    flexops predict "$tiles"/val_*.laz --out builtin.laz
    flexops train "$tiles"/train_*.laz --classes 1,2,3,4,5,6 --steps 10 --out model.keras
    flexops predict model.keras "$tiles"/val_*.laz --out labelled.laz --plot labelled.png
    test -s labelled.laz -a -s labelled.png
    [[ $1 != checkout ]] || flexops predict "$tiles" --out labelled --workers 2
  else
    flexops train out/demo/unseen.laz --steps 10 --out model.keras
  fi
}

for way; do
  echo "== $way"
  mkdir -p "$work/$way/home"
  git clone --quiet "$checkout" "$work/$way/source"
  (
    cd "$work/$way"
    export HOME=$PWD/home VIRTUAL_ENV=$PWD/environment
    if [[ $way == uv ]]; then
      "$tools/uv" venv --quiet --python "$python" environment # which has no pip
    else
      "$python" -m venv environment
    fi
    # The wheel gets no compiler, nor any other program.
    if [[ $way == wheel ]]; then PATH=$VIRTUAL_ENV/bin; else PATH=$VIRTUAL_ENV/bin:$PATH; fi
    install "$way"
    use "$way"
  )
  rm -rf "${work:?}/$way"
  echo "== $way: installed and ran, at $SECONDS s"
done
