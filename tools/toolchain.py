"""Fetches pinned build tools from conda-forge into a cache that all checkouts share.

`python tools/toolchain.py NAME` prints the folder that holds one of them.
"""

import asyncio
import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

RATTLER = "py-rattler==0.30.*"
PACKAGES = {
    # Bazel 8 and later need the Bazel registry, which a closed network cannot reach.
    "bazel": ["bazel==7.7.1"],
    "highway": ["libhwy==1.4.0"],
    # TensorFlow is a CUDA 12 build, and a CUDA 13 runtime needs a newer driver than it does.
    "cuda": [
        f"cuda-{part} 12.9.*"
        for part in ("nvcc-impl", "nvcc-tools", "cudart-dev", "cudart-static", "cccl")
    ],
    "buildifier": ["buildifier==8.5.1"],
}


def cache_dir() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FLEXOPS_CACHE") or user_cache / "tf_flexops").resolve()


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def fetch(name: str) -> Path:
    """Returns the prefix of one of PACKAGES, installing it on first use."""
    prefix = cache_dir() / f"{name}-{short_hash(repr(PACKAGES[name]))}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(PACKAGES[name])} into {prefix}", file=sys.stderr)
            # A child process, so that rattler never enters the user's environment.
            search_path = {"PYTHONPATH": str(_fetch_rattler())}
            subprocess.run(
                [sys.executable, __file__, name, str(prefix)],
                env=os.environ | search_path,
                check=True,
            )
            (prefix / "complete").touch()
    return prefix


def _fetch_rattler() -> Path:
    folder = cache_dir() / f"rattler-{short_hash(RATTLER)}"
    if not (folder / "rattler").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*pip, RATTLER], stdout=sys.stderr, check=True)
    return folder


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache_dir() / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache_dir() / "packages", show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(fetch(sys.argv[1]))
    else:
        asyncio.run(_install(PACKAGES[sys.argv[1]], Path(sys.argv[2])))
        # rattler's threads can crash the interpreter while it shuts down.
        os._exit(0)
