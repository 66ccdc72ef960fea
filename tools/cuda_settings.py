"""Decides whether and how nvcc runs. docs/building.md lists the variables."""

import ctypes.util
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import toolchain

DEFAULT_ARCHITECTURES = "75,80,86,89,90,120"
RUNTIME = "libcudart_static.a"


def has_driver() -> bool:
    return Path("/proc/driver/nvidia/version").exists() or bool(ctypes.util.find_library("cuda"))


def is_wanted() -> bool:
    choice = os.environ.get("FLEXOPS_CUDA", "")
    if choice not in ("", "0", "1"):
        sys.exit(f"FLEXOPS_CUDA must be 1 or 0, got {choice!r}.")
    return choice == "1" if choice else has_driver()


def architecture_flags() -> list[str]:
    """Machine code for each architecture, and PTX for the cards between and after them."""
    listed = os.environ.get("FLEXOPS_CUDA_ARCHS") or DEFAULT_ARCHITECTURES
    names = re.split(r"[,;\s]+", listed.strip())
    if not all(re.fullmatch(r"(sm_)?\d+\.?\d", name) for name in names):
        sys.exit(f"FLEXOPS_CUDA_ARCHS must be a list such as 80,90, got {listed!r}.")
    numbers = sorted({int(re.sub(r"\D", "", name)) for name in names})
    # PTX runs only on later cards, and data-centre Blackwell (100) lies between 90 and 120.
    portable = {numbers[-1], max((n for n in numbers if n < 100), default=numbers[-1])}
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers] + [
        f"-gencode=arch=compute_{n},code=compute_{n}" for n in sorted(portable)
    ]


def from_environment() -> dict[str, str]:
    """What third_party/repositories.bzl reads."""
    if not is_wanted():
        return {"FLEXOPS_NVCC_COMMAND": ""}
    flags = architecture_flags()
    home = Path(os.environ.get("FLEXOPS_CUDA_HOME") or toolchain.fetch("cuda")).resolve()
    nvcc = home / "bin" / "nvcc"
    runtimes = [
        path
        for folder in ("lib64", "lib", "lib/x86_64-linux-gnu")
        if (path := home / folder / RUNTIME).exists()
    ]
    if not nvcc.exists() or not runtimes:
        sys.exit(
            f"FLEXOPS_CUDA_HOME must be a CUDA toolkit with bin/nvcc and {RUNTIME}, got {home}."
        )
    flags.append(f"-ccbin={shutil.which(os.environ.get('CC') or 'g++')}")
    if os.environ.get("FLEXOPS_STRICT") == "1":
        flags += ["-Werror=all-warnings", "-Xcompiler=-Werror"]
    return {
        "FLEXOPS_NVCC_COMMAND": shlex.join([str(nvcc), *flags]),
        "FLEXOPS_CUDART": str(runtimes[0]),
    }
