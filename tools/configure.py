"""Points Bazel at this Python's TensorFlow, and fetches Bazel, a compiler, Highway and CUDA."""

import argparse
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

import cuda_settings
import toolchain
from toolchain import BuildError

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = Path("build", "bin")  # in a workspace


def check_machine() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise BuildError(
            f"tf_flexops builds on Linux x86_64, not on {platform.system()} {platform.machine()}."
        )
    if not importlib.util.find_spec("tensorflow"):
        raise BuildError(
            f"{sys.executable} has no TensorFlow. Install it there, set PYTHON to an "
            "interpreter that has it, or run `make build`, which sets everything up."
        )


@functools.cache
def cpu_settings() -> dict[str, str]:
    """What third_party/repositories.bzl reads in every build."""
    check_machine()
    toolchain.fetch("bazel")
    folders = {
        f"FLEXOPS_{name.upper()}_DIR": str(toolchain.fetch(name))
        for name in ("compiler", "libstdcxx", "highway")
    }
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # TensorFlow imports Keras
    import tensorflow as tf

    defines = [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
    return folders | {
        "FLEXOPS_TF_DIR": tf.sysconfig.get_lib(),
        "FLEXOPS_TF_VERSION": tf.__version__,
        "FLEXOPS_TF_DEFINES": ",".join(defines),
    }


def configure(workspace: Path, output_base: Path, cuda: dict[str, str]) -> None:
    """Writes `.bazelrc.configured`, and puts Bazel and the compiler's programs in `build/bin`."""
    settings = cpu_settings() | cuda
    lines = [
        # This Bazel needs the Java it came with.
        ["startup", f"--server_javabase={toolchain.fetch('bazel') / 'lib' / 'jvm'}"],
        ["startup", f"--output_base={output_base}"],
        ["build", f"--disk_cache={toolchain.cache_dir() / 'objects'}"],
        *(["common", f"--repo_env={name}={value}"] for name, value in settings.items()),
    ]
    if os.environ.get("FLEXOPS_STRICT") == "1":
        lines.append(["build", "--config=strict"])
    text = "".join(f"{shlex.join(line)}\n" for line in lines)
    (workspace / ".bazelrc.configured").write_text(text)
    write_launcher(workspace / PROGRAMS / "bazel", bazel_command())
    # For the tests and the GPU check.
    for name in ("cc", "g++", "c++filt", "nm", "objdump", "readelf"):
        write_launcher(workspace / PROGRAMS / name, [str(toolchain.compiler_program(name))])
    devices = "with CUDA" if cuda["FLEXOPS_NVCC_COMMAND"] else "without CUDA"
    print(f"Configured for TensorFlow {settings['FLEXOPS_TF_VERSION']}, {devices}.", flush=True)


def checkout_output_base() -> Path:
    return toolchain.cache_dir() / "output" / toolchain.short_hash(str(ROOT))


def bazel_command() -> list[str]:
    # Bazel finds its libraries relative to where it is unpacked, so that is inside its prefix.
    bazel = toolchain.fetch("bazel")
    return [str(bazel / "bin" / "bazel-real"), f"--output_user_root={bazel / 'share' / 'bazel'}"]


def write_launcher(path: Path, command: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(prog="configure.sh", description=__doc__)
    parser.add_argument(
        "--no-link", action="store_true", help="do not add `bazel` to the virtual environment"
    )
    arguments = parser.parse_args()

    cpu_settings()  # a failure here is not CUDA's
    cuda_settings.attempt(functools.partial(configure, ROOT, checkout_output_base()))
    if sys.prefix != sys.base_prefix and not arguments.no_link and not shutil.which("bazel"):
        write_launcher(Path(sys.prefix) / "bin" / "bazel", bazel_command())
    command = "bazel" if shutil.which("bazel") else os.path.relpath(ROOT / PROGRAMS / "bazel")
    print(f"Next: {command} build")


if __name__ == "__main__":
    main()
