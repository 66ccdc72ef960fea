"""Fetches pinned build tools from conda-forge into a cache that all checkouts share.

`python tools/toolchain.py NAME` prints the folder that holds one of them.
"""

import asyncio
import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

RATTLER = "py-rattler==0.30.*"  # as in pyproject.toml
PACKAGES = {
    # Bazel 8 and later need the Bazel registry, which a closed network cannot reach.
    "bazel": ["bazel==7.7.1"],
    # nvcc 12.9 refuses GCC 15, and its headers clash with glibc 2.41. With these two it never
    # sees the system's.
    "compiler": ["gxx_impl_linux-64 12.4.*", "sysroot_linux-64 2.28.*"],
    # The oldest that TensorFlow's manylinux_2_27 wheel allows. We only link against it.
    "libstdcxx": ["libstdcxx-ng 7.5.*"],
    "highway": ["libhwy==1.4.0"],
    # TensorFlow is a CUDA 12 build, and a CUDA 13 runtime needs a newer driver than it does.
    "cuda": [
        f"cuda-{part} 12.9.*"
        for part in ("nvcc-impl", "nvcc-tools", "cudart-dev", "cudart-static", "cccl")
    ],
    "buildifier": ["buildifier==8.5.1"],
    "oldest-python": ["python 3.10.*"],
}


class BuildError(SystemExit):
    """Ends the build with its message and no traceback."""


def cache_dir() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("FLEXOPS_CACHE") or user_cache / "tf_flexops").resolve()
    advice = "Set FLEXOPS_CACHE to another folder."
    if any(map(str.isspace, str(folder))):
        raise BuildError(f"The build tools do not work in '{folder}', which has a space. {advice}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "lock").touch()
    except OSError as error:
        raise BuildError(f"Cannot keep build tools in {folder}: {error}. {advice}") from error
    return folder


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def fetch(name: str) -> Path:
    """Returns the prefix of one of PACKAGES, installing it on first use."""
    prefix = cache_dir() / f"{name}-{short_hash(repr(PACKAGES[name]))}"
    with open(prefix.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(PACKAGES[name])} into {prefix}", file=sys.stderr)
            # A child process, since rattler's threads can crash an interpreter that shuts down.
            command = [sys.executable, __file__, name, str(prefix)]
            if subprocess.run(command, env=_environment_with_rattler()).returncode:
                raise BuildError(
                    f"Could not fetch {name} from {_channel()}. Check the network and the free "
                    "disk space, or set FLEXOPS_CONDA_CHANNEL to a mirror of conda-forge."
                )
            (prefix / "complete").touch()
    return prefix


def compiler_program(name: str) -> Path:
    """One of the fetched compiler's programs, such as g++ or nm."""
    return fetch("compiler") / "bin" / f"x86_64-conda-linux-gnu-{name}"


def _channel() -> str:
    return os.environ.get("FLEXOPS_CONDA_CHANNEL") or "conda-forge"


def _environment_with_rattler() -> dict[str, str]:
    """An isolated build has rattler. Any other gets it in the cache, not in the user's Python."""
    if importlib.util.find_spec("rattler"):
        return dict(os.environ)
    folder = cache_dir() / f"rattler-{short_hash(RATTLER)}"
    if not (folder / "complete").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target"]
        if subprocess.run([*pip, str(folder), RATTLER], stdout=sys.stderr).returncode:
            raise BuildError(f"The build needs '{RATTLER}'. Install it for {sys.executable}.")
        (folder / "complete").touch()
    return os.environ | {"PYTHONPATH": str(folder)}


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        [_channel()],
        specs,
        gateway=rattler.Gateway(cache_dir=cache_dir() / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache_dir() / "packages", show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(fetch(sys.argv[1]))
    else:
        try:
            asyncio.run(_install(PACKAGES[sys.argv[1]], Path(sys.argv[2])))
        except Exception as error:  # rattler's errors share no base class
            print(error, file=sys.stderr, flush=True)
            os._exit(1)
        os._exit(0)
