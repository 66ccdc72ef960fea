"""Points Bazel at this Python's TensorFlow, and fetches Bazel, Highway and CUDA."""

import argparse
import importlib.util
import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

import cuda_settings
import toolchain

ROOT = Path(__file__).resolve().parents[1]
LAUNCHER = ROOT / "build" / "bin" / "bazel"


def check_machine() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(
            f"tf_flexops builds on Linux x86_64, not on {platform.system()} {platform.machine()}."
        )
    compiler = os.environ.get("CC") or "g++"
    if not shutil.which(compiler):
        sys.exit(f"The C++ compiler {compiler} was not found. Install g++, or set CC.")
    if not importlib.util.find_spec("tensorflow"):
        sys.exit(
            f"{sys.executable} has no TensorFlow. Install it there, set PYTHON to an "
            "interpreter that has it, or run `make build`, which sets everything up."
        )


def tensorflow_settings() -> dict[str, str]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    defines = [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
    return {
        "FLEXOPS_TF_DIR": tf.sysconfig.get_lib(),
        "FLEXOPS_TF_VERSION": tf.__version__,
        "FLEXOPS_TF_DEFINES": ",".join(defines),
    }


def write_bazelrc(settings: dict[str, str], bazel: Path) -> None:
    output_base = toolchain.cache_dir() / "output" / toolchain.short_hash(str(ROOT))
    lines = [
        # This Bazel needs the Java it came with.
        ["startup", f"--server_javabase={bazel / 'lib' / 'jvm'}"],
        ["startup", f"--output_base={output_base}"],
        *(["common", f"--repo_env={name}={value}"] for name, value in settings.items()),
    ]
    if os.environ.get("FLEXOPS_STRICT") == "1":
        lines.append(["build", "--config=strict"])
    (ROOT / ".bazelrc.configured").write_text("".join(f"{shlex.join(line)}\n" for line in lines))


def write_launcher(path: Path, bazel: Path) -> None:
    # Bazel finds its libraries relative to where it is unpacked, so that is inside its prefix.
    command = [str(bazel / "bin" / "bazel-real"), f"--output_user_root={bazel / 'share' / 'bazel'}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(prog="configure.sh", description=__doc__)
    parser.add_argument(
        "--no-link", action="store_true", help="do not add `bazel` to the virtual environment"
    )
    arguments = parser.parse_args()

    check_machine()
    bazel = toolchain.fetch("bazel")
    settings = tensorflow_settings() | {"FLEXOPS_HIGHWAY_DIR": str(toolchain.fetch("highway"))}
    cuda = cuda_settings.from_environment()
    write_bazelrc(settings | cuda, bazel)
    write_launcher(LAUNCHER, bazel)
    if sys.prefix != sys.base_prefix and not arguments.no_link and not shutil.which("bazel"):
        write_launcher(Path(sys.prefix) / "bin" / "bazel", bazel)
    command = "bazel" if shutil.which("bazel") else os.path.relpath(LAUNCHER)
    devices = "with CUDA" if cuda["FLEXOPS_NVCC_COMMAND"] else "without CUDA"
    version = settings["FLEXOPS_TF_VERSION"]
    print(f"Configured for TensorFlow {version}, {devices}. Next: {command} build")


if __name__ == "__main__":
    main()
