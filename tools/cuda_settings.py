"""Decides whether and how nvcc runs. docs/building.md lists the variables."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import toolchain
from toolchain import BuildError

DEFAULT_ARCHITECTURES = (70, 75, 80, 86, 89, 90, 120)
RUNTIME = "libcudart_static.a"
WITHOUT_CUDA = {"FLEXOPS_NVCC_COMMAND": ""}

has_driver = runpy.run_path(str(Path(__file__).parents[1] / "tf_flexops" / "_driver.py"))[
    "has_nvidia_driver"
]


def attempt(step: Callable[[dict[str, str]], None]) -> str | None:
    """Calls `step` with the settings that third_party/repositories.bzl reads.

    Where CUDA was only detected and fails, it calls `step` again without, and returns the reason.
    """
    choice = os.environ.get("FLEXOPS_CUDA", "")
    if choice not in ("", "0", "1"):
        raise BuildError(f"FLEXOPS_CUDA must be 1 or 0, got {choice!r}.")
    # Whoever names a toolkit or a card has asked for CUDA too.
    asked = choice or os.environ.get("FLEXOPS_CUDA_HOME") or os.environ.get("FLEXOPS_CUDA_ARCHS")
    if choice == "0" or not (asked or has_driver()):
        step(WITHOUT_CUDA)
        return None
    try:
        step(with_cuda())
        return None
    except BuildError as error:
        if asked:
            raise
        print(f"WARNING: {error} Trying again without CUDA, for the CPU only.", file=sys.stderr)
        step(WITHOUT_CUDA)
        return str(error)


def with_cuda() -> dict[str, str]:
    home = Path(os.environ.get("FLEXOPS_CUDA_HOME") or toolchain.fetch("cuda")).resolve()
    nvcc = home / "bin" / "nvcc"
    runtimes = [
        path
        for folder in ("lib64", "lib", "lib/x86_64-linux-gnu")
        if (path := home / folder / RUNTIME).exists()
    ]
    if not nvcc.exists() or not runtimes:
        raise BuildError(
            f"FLEXOPS_CUDA_HOME must be a CUDA toolkit with bin/nvcc and {RUNTIME}, got {home}."
        )
    flags = [
        *architecture_flags(_known_architectures(nvcc)),
        "-Wno-deprecated-gpu-targets",
        f"-ccbin={toolchain.compiler_program('g++')}",
        # A distribution's toolkit keeps its headers in /usr/include, which our compiler leaves out.
        f"-Xcompiler=-idirafter,{home / 'include'}",
    ]
    if os.environ.get("FLEXOPS_STRICT") == "1":
        flags += ["-Werror=all-warnings", "-Xcompiler=-Werror"]
    return {
        "FLEXOPS_NVCC_COMMAND": shlex.join([str(nvcc), *flags]),
        "FLEXOPS_CUDART": str(runtimes[0]),
    }


def architecture_flags(known: set[int]) -> list[str]:
    """Machine code for each architecture, and PTX for the cards between and after them."""
    usable = sorted(n for n in known if n >= min(DEFAULT_ARCHITECTURES))
    listed = os.environ.get("FLEXOPS_CUDA_ARCHS", "").strip()
    names = [re.sub(r"^sm_|\.", "", name) for name in re.split(r"[,;\s]+", listed) if name]
    if not set(names) <= set(map(str, usable)):
        raise BuildError(
            f"FLEXOPS_CUDA_ARCHS must be a list such as 80,90, out of {usable}, got {listed!r}."
        )
    # CUDA 13 no longer knows sm_70, and CUDA 12.6 does not yet know sm_120.
    numbers = sorted(set(map(int, names)) or known.intersection(DEFAULT_ARCHITECTURES))
    # PTX runs only on later cards, and data-centre Blackwell (100) lies between 90 and 120.
    portable = {numbers[-1], max((n for n in numbers if n < 100), default=numbers[-1])}
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers] + [
        f"-gencode=arch=compute_{n},code=compute_{n}" for n in sorted(portable)
    ]


def _known_architectures(nvcc: Path) -> set[int]:
    try:
        listing = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"{nvcc} does not run ({error}).") from error
    return set(map(int, re.findall(r"sm_(\d+)", listing)))
